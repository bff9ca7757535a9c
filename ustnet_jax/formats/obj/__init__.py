"""Wavefront OBJ.

Parsed here because trimesh splits the vertices by material, fans concave polygons wrongly and accepts
truncated files.
"""

from ustnet_jax.formats.obj.patcher import patch_document
from ustnet_jax.formats.obj.reader import Obj
from ustnet_jax.formats.obj.writer import SUPPORTED_FEATURES, encode_shape

__all__ = ["SUPPORTED_FEATURES", "Obj", "encode_shape", "patch_document"]
