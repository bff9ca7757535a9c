"""The command's error messages, and the server's origin check."""

import queue
import socket
import sys
from pathlib import Path
from unittest import mock

import msgspec
import pytest
import viser
from websockets.sync.client import connect

import ustnet_jax as ust
from ustnet_jax.viewer import server
from ustnet_jax.viewer.catalogue import AUTO_ORIENTATION

RUN = Path(__file__).parents[1] / "stored/runs/pointnet"
CAMERA_MESSAGE = {
    "type": "ViewerCameraMessage",
    "wxyz": [1, 0, 0, 0],
    "position": [0, 0, 5],
    "look_at": [0, 0, 0],
    "up_direction": [0, 1, 0],
    "fov": 1.0,
    "near": 0.1,
    "far": 10.0,
    "image_height": 9,
    "image_width": 9,
}


def test_invalid_arguments_print_one_line(ustnet, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        for arguments, cause in (
            (["nowhere"], "no such run directory"),
            ([RUN, "absent.obj"], "absent.obj: no such file"),
            ([RUN, "--port", 70000], "--port 70000"),
            ([RUN, "--port", occupied_socket.getsockname()[1]], "choose another --host or --port"),
        ):
            status, _, messages = ustnet("view", *arguments)
            assert status == 1
            assert len(messages) == 1
            assert cause in messages[0]
    monkeypatch.setitem(sys.modules, "viser", None)
    assert "pip install viser" in ustnet("view", RUN)[2][0]


@pytest.mark.filterwarnings("ignore:Queued a .* on a closed connection")
def test_only_same_origin_clients_get_a_page(monkeypatch):
    """Every connection goes to this test's server. The names are only headers."""
    outcomes = queue.Queue()
    monkeypatch.setattr(server, "Page", lambda *_: outcomes.put("page"))
    monkeypatch.setattr(server, "render_message", lambda text, _: outcomes.put("refused") or text)
    with server.run_server(ust.load(RUN), [], AUTO_ORIENTATION, "127.0.0.1", 0) as address:
        port = int(address.rpartition(":")[2])
        for host, origin, expected in (
            (f"127.0.0.1:{port}", address, "page"),
            ("localhost:9", "http://localhost:9", "page"),  # Through an SSH tunnel.
            (f"127.0.0.1:{port}", "http://site.invalid", "refused"),
            (f"127.0.0.1:{port}", "null", "refused"),
            (f"site.invalid:{port}", f"http://site.invalid:{port}", "refused"),
        ):
            with (
                socket.create_connection(("127.0.0.1", port)) as connection,
                connect(
                    f"ws://{host}",
                    sock=connection,
                    origin=origin,
                    subprotocols=[f"viser-v{viser.__version__}"],
                ) as client,
            ):
                client.send(msgspec.msgpack.encode(CAMERA_MESSAGE))
                assert outcomes.get(timeout=120) == expected, origin


def test_share_url_request_opens_no_relay():
    with mock.patch("viser._viser.ViserTunnel", side_effect=AssertionError("a relay")):
        viewer_server = server.Server("127.0.0.1", 0, verbose=False)
        try:
            assert viewer_server.request_share_url() is None
        finally:
            viewer_server.stop()
