"""Filling the templates. Pictures are embedded, and users' names are escaped."""

import base64
import importlib.metadata
import io
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from ustnet_jax.errors import escape_unprintable


def render_page(template: str, **values: Any) -> bytes:
    """Return the template, filled with `values`, as UTF-8."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("ustnet_jax.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_unprintable(value) if type(value) is str else value,
    )
    environment.filters["data_uri"] = encode_data_uri
    version = importlib.metadata.version("ustnet-jax")
    return environment.get_template(template).render(version=version, **values).encode()


def encode_png(image: np.ndarray) -> bytes:
    """Encode a (height, width, 3) image with values from 0 to 1."""
    file = io.BytesIO()
    Image.fromarray((image * 255).astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def encode_data_uri(image: bytes | np.ndarray) -> str:
    """Return a data URI for PNG data, or for an image that `encode_png` takes."""
    png = encode_png(image) if isinstance(image, np.ndarray) else image
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"
