"""A fake `google.colab`: a directory for Drive, a list of files to upload, and a directory for downloads."""

import shutil
import sys
from pathlib import Path
from types import SimpleNamespace


def make_fake_colab(drive, uploads, downloads):
    def mount(mount_point):
        Path(drive, "MyDrive").mkdir(parents=True, exist_ok=True)
        if not Path(mount_point).exists():
            Path(mount_point).symlink_to(drive)

    def upload():
        file = Path(uploads.pop(0))
        return {file.name: file.read_bytes()}

    files = SimpleNamespace(upload=upload, download=lambda path: shutil.copy(path, downloads))
    return SimpleNamespace(drive=SimpleNamespace(mount=mount), files=files, output=None)  # JAX imports it.


def install_fake_colab(*paths):
    """Install the fake and forbid network connections. Use a separate kernel, as this cannot be undone."""

    def refuse_connections(event, arguments):
        if event in ("socket.connect", "socket.getaddrinfo"):
            raise AssertionError(f"the notebook used the network: {arguments}")

    sys.modules["google.colab"] = make_fake_colab(*paths)
    sys.addaudithook(refuse_connections)
