"""ZBrush's vertex colours: `#MRGB` comment lines with a mask, red, green and blue byte for each vertex."""

import re

import numpy as np

from ustnet_jax.errors import UserError

POLYPAINT_LINE = re.compile(r"(?m)^[ \t]*#MRGB[ \t]+([0-9A-Fa-f]+)[ \t]*$")
_VERTICES_PER_LINE = 64


def read_polypaint(text: str, vertex_count: int) -> np.ndarray | None:
    """Read the `#MRGB` lines of an OBJ file.

    Args:
        text: The file.
        vertex_count: The number of its `v` lines.

    Returns:
        (V, 4) uint8 mask, red, green and blue, or None if there are no such lines.

    Raises:
        UserError: The lines do not hold `vertex_count` entries.
    """
    digits = "".join(POLYPAINT_LINE.findall(text)) if "#MRGB" in text else ""
    if not digits:
        return None
    if len(digits) != 8 * vertex_count:
        raise UserError(f"there are {len(digits) // 8:,} for {vertex_count:,} vertices")
    return np.frombuffer(bytes.fromhex(digits), np.uint8).reshape(-1, 4)


def format_polypaint(values: np.ndarray) -> list[str]:
    """Return the `#MRGB` lines for (V, 4) values from 0 to 255."""
    chunks = np.split(
        np.rint(values).astype(np.uint8), range(_VERTICES_PER_LINE, len(values), _VERTICES_PER_LINE)
    )
    return [f"#MRGB {chunk.tobytes().hex()}" for chunk in chunks]
