"""The viewer's server, with its origin check and its per-browser state."""

import contextlib
import io
import ipaddress
import re
import secrets
import socket
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

import viser

from ustnet_jax.autoencoding.model import Autoencoder
from ustnet_jax.errors import UserError, escape_unprintable, print_message
from ustnet_jax.translation.translator import Translator
from ustnet_jax.viewer.catalogue import CatalogEntry, Orientation
from ustnet_jax.viewer.layout import ERROR_COLOR, PAGE_STYLE, render_cookie_setter, render_message
from ustnet_jax.viewer.page import Page
from ustnet_jax.viewer.state import ViewerState

FIRST_PORT = 8080
MAX_STORED_STATES = 8  # The state of the browser that connected least recently is evicted first.


class Server(viser.ViserServer):
    """A viser server without the public relay, and with access to each client's HTTP headers."""

    def request_share_url(self, verbose: bool = True) -> None:
        """Do nothing. Viser opens a public relay on any client's request, even with its button hidden."""

    def get_cookie_name(self, client: viser.ClientHandle) -> str:
        """Return a name that includes the port that the browser connected to, as ports share cookies."""
        return f"ustnet_work_{urlsplit(self._get_headers(client)['Origin']).port or 'default'}"

    def get_state_token(self, client: viser.ClientHandle) -> str:
        """Return the cookie value that identifies the client's `ViewerState`, or "" if it has none."""
        cookies = "; ".join(self._get_headers(client).get_all("Cookie"))
        match = re.search(rf"\b{self.get_cookie_name(client)}=(\w+)", cookies)
        return match[1] if match else ""

    def _get_headers(self, client: viser.ClientHandle) -> Any:
        return self._websock_server._live_connections[client.client_id].request.headers  # ty: ignore[missing-union-attribute]

    def is_same_origin(self, client: viser.ClientHandle) -> bool:
        """Whether this server's page opened the WebSocket. Any site can, and viser does not check."""
        headers = self._get_headers(client)
        origin = urlsplit(headers.get("Origin", ""))
        # DNS rebinding lets a site resolve its own hostname to the loopback address.
        is_trusted_hostname = _is_loopback(origin.hostname or "") or not _is_loopback(self.get_host())
        return origin.netloc == headers.get("Host") and is_trusted_hostname


@contextlib.contextmanager
def run_server(
    model: Translator | Autoencoder,
    entries: list[CatalogEntry],
    orientation: Orientation,
    host: str,
    port: int | None,
) -> Generator[str]:
    """Serve the viewer during the block.

    Args:
        model: The model to apply.
        entries: The initial catalogue of each browser.
        orientation: The initial orientation of uploaded shapes.
        host: The name or address to listen on.
        port: The port, or None for the first free one from `FIRST_PORT`.

    Yields:
        The page's URL.

    Raises:
        UserError: The address cannot be bound.
    """
    host = _resolve_bind_address(host, port or 0)
    if not _is_loopback(host):
        print_message(
            f"warning: there is no password, so anyone who can reach {host} can use the model and its shapes"
        )
    with contextlib.redirect_stdout(io.StringIO()):  # Viser's banner.
        server = Server(host, FIRST_PORT if port is None else port, verbose=False)
    executor = ThreadPoolExecutor(1)
    states: dict[str, ViewerState] = {}
    try:
        # What is set on the server goes to every client, so shapes and names go to each page alone.
        server.gui.configure_theme(control_width="large", show_logo=False, show_share_button=False)
        server.gui.main_panel.dock_right()
        server.scene.set_up_direction("+y")

        @server.on_client_connect
        def open_page(client: viser.ClientHandle) -> None:
            if server.is_same_origin(client):
                client.gui.set_panel_label(escape_unprintable(model.run.directory.resolve().name))
                token = server.get_state_token(client)
                if token in states:
                    state = states.pop(token)
                else:
                    token = secrets.token_hex(16)
                    state = ViewerState(entries, orientation)
                states[token] = state  # Insertion order is the order of last use.
                for evicted_token in list(states)[:-MAX_STORED_STATES]:
                    del states[evicted_token]
                client.gui.add_html(PAGE_STYLE + render_cookie_setter(server.get_cookie_name(client), token))
                Page(client, model, state, executor)
            else:
                client.gui.add_html(
                    render_message("Open the address that `ustnet view` printed.", ERROR_COLOR)
                )

        url_host = f"[{host}]" if ":" in host else host
        yield f"http://{url_host}:{server.get_port()}"
    finally:
        with contextlib.redirect_stdout(io.StringIO()):
            server.stop()
        executor.shutdown(wait=False, cancel_futures=True)


def _resolve_bind_address(host: str, port: int) -> str:
    """Resolve `host` and test that it can be bound, as viser would block indefinitely otherwise."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"cannot listen on {host}:{port} ({error}); choose another --host or --port"
        ) from None
    return str(address[0])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
