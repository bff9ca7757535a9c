"""glTF 2.0, as .gltf and as .glb.

Read here because trimesh ignores sparse and normalised accessors, skips triangle fans, gives zeros for
compressed meshes and allocates whatever count a file declares. Written here because an edit must keep the
file's own JSON, with all that we do not understand.
"""

from ustnet_jax.formats.gltf.patcher import patch_document
from ustnet_jax.formats.gltf.reader import Gltf
from ustnet_jax.formats.gltf.writer import SUPPORTED_FEATURES, encode_shape

__all__ = ["SUPPORTED_FEATURES", "Gltf", "encode_shape", "patch_document"]
