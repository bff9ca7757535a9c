"""Decoding and encoding texture images. Pillow loads on first use, as most shapes have no texture."""

import contextlib
import io
from collections.abc import Generator
from typing import Any

import numpy as np

from ustnet_jax.errors import UserError

MAX_DECODED_PIXELS = 8192**2
# The explicit list excludes EPS, which Pillow would pass to Ghostscript.
_ALLOWED_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "TGA")


@contextlib.contextmanager
def open_image(data: bytes) -> Generator[Any]:
    """Yield the Pillow image that the bytes of a file encode.

    Raises:
        UserError: The image is too large or cannot be opened, or decoding fails within the `with` block.
    """
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(data), formats=_ALLOWED_FORMATS)
        if image.width * image.height <= MAX_DECODED_PIXELS:
            yield image
            return
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise UserError("it is not a readable image; save it as PNG or JPEG") from None
    raise UserError(f"it has more than {MAX_DECODED_PIXELS:,} pixels; save it as PNG or JPEG")


def decode_rgba(data: bytes, size: tuple[int, ...] | None = None) -> np.ndarray:
    """Decode an image file.

    Args:
        data: The file's bytes.
        size: An array shape, whose first two entries are the height and width to resize to.

    Returns:
        (height, width, 4) uint8 RGBA.

    Raises:
        UserError: The image is too large or unreadable.
    """
    with open_image(data) as image:
        width_and_height = size[1::-1] if size else image.size
        return np.array(image.convert("RGBA").resize(width_and_height))


def sample_image(data: bytes, uvs: np.ndarray) -> np.ndarray:
    """Sample a repeating texture by nearest-neighbour lookup.

    Args:
        data: The bytes of an image file.
        uvs: (N, 2) texture coordinates, in which v points up.

    Returns:
        (N, 4) uint8 RGBA.

    Raises:
        UserError: The image is too large or unreadable.
    """
    pixels = decode_rgba(data)[::-1]
    uvs = np.nan_to_num(np.where((uvs >= 0) & (uvs <= 1), uvs, uvs % 1))
    image_size = np.array(pixels.shape[:2])
    rows, columns = np.minimum(uvs[:, ::-1] * image_size, image_size - 1).astype(int).T
    return pixels[rows, columns]


def convert_to_png(image: Any) -> bytes:
    """Return a Pillow image as the bytes of an RGBA PNG file."""
    buffer = io.BytesIO()
    image.convert("RGBA").save(buffer, "PNG")
    return buffer.getvalue()
