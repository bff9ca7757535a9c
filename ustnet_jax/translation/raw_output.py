"""The generator's own output for a user's shape, and the limits on the size of results."""

from collections.abc import Sequence

import numpy as np

from ustnet_jax.editing.inputs import EncodedShape
from ustnet_jax.errors import UserError
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.models.ustnet import Codes
from ustnet_jax.translation.codec import IDENTITY_FRAME, Codec

MAX_POINT_COUNT = 10_000_000  # in all the results of one call


def generate_shapes(
    codec: Codec, codes: Codes, source: EncodedShape | None, point_count: int | None, as_mesh: bool
) -> list[Shape]:
    """Decode one content code with each of several styles.

    Args:
        codec: The network.
        codes: A (1, content) code and (results, style) codes.
        source: The shape in whose coordinates to place the results, or None for normalised ones.
        point_count: The size of each cloud, or None for the generator's own.
        as_mesh: Whether to return the generator's surface instead of a cloud.

    Raises:
        UserError: As for `check_output_size`.
    """
    result_count = len(codes.style)
    check_output_size(codec, point_count, result_count)
    frame = source.frame if source else IDENTITY_FRAME
    source_shape = source.shape if source else None
    batch = Codes(codes.content.repeat(result_count, axis=0), codes.style)
    return codec.decode_shapes(batch, frame, source_shape, point_count, as_mesh)


def interpolate_styles(source: EncodedShape, target_styles: np.ndarray, fractions: Sequence[float]) -> Codes:
    """Return the source's content, with a style at each fraction of the way to each of `target_styles`."""
    start = source.codes.style[0]
    styles = [start + fraction * (end - start) for end in target_styles for fraction in fractions]
    return Codes(source.codes.content, np.array(styles))


def check_output_size(codec: Codec, point_count: int | None, result_count: int) -> None:
    """Raise `UserError` if `result_count` results of `point_count` points each exceed the limits."""
    if point_count is not None and not 0 < point_count * result_count <= MAX_POINT_COUNT:
        raise UserError(
            f"cannot make {result_count} x {point_count} points; ask for 1 to {MAX_POINT_COUNT} in all"
        )
    if result_count > (limit := codec.max_result_count):
        raise UserError(f"cannot make {result_count} meshes of this size at once; ask for at most {limit}")
