"""Stanford PLY, text and binary.

Parsed here because trimesh fails on binary files with mixed polygons and accepts truncated ones, and
plyfile is under the GPL.
"""

from ustnet_jax.formats.ply.reader import Ply
from ustnet_jax.formats.ply.writer import SUPPORTED_FEATURES, encode_shape, patch_document

__all__ = ["SUPPORTED_FEATURES", "Ply", "encode_shape", "patch_document"]
