"""Boolean union of overlapping solids into one watertight surface, which keeps track of a named part."""

import manifold3d
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ustnet_jax.data.generated.primitives import name_part_faces
from ustnet_jax.geometry.shape import Shape

MIN_COMPONENT_VOLUME = 1e-12  # Above the rounding error of a flat component.
SLIVER_TOLERANCE = 1e-5  # The distance by which the surface may move when thin triangles are collapsed.


def fuse_named_part(body: Shape, part: Shape | None, name: str) -> Shape:
    """Compute the union of all the solids of `body` and `part`, with Manifold's mesh Boolean.

    Args:
        body: closed solids, which may overlap.
        part: likewise, or None.
        name: the object name of the faces that lie on `part`.

    Returns:
        One mesh without interior faces. The faces of `part` come last, and the others are unnamed.
    """
    union = _unite_solids(body)
    part_id = -1
    if part is not None:
        part_solid = _unite_solids(part).as_original()
        part_id = part_solid.original_id()
        union += part_solid
    mesh = union.simplify(SLIVER_TOLERANCE).to_mesh64()
    run_face_counts = np.diff(np.asarray(mesh.run_index, np.int64)) // 3
    is_part = np.repeat(np.equal(mesh.run_original_id, part_id), run_face_counts)
    order = np.argsort(is_part, kind="stable")
    shape = Shape(np.array(mesh.vert_properties), np.array(mesh.tri_verts, np.int64)[order])
    return _remove_cavities(name_part_faces(shape, is_part[order], name))


def _remove_cavities(shape: Shape) -> Shape:
    """Remove the connected components of negative volume, which bound voids between the solids."""
    vertex_count = len(shape.vertices)
    edges = (shape.faces.ravel(), np.roll(shape.faces, 1, axis=1).ravel())
    adjacency = coo_array((np.ones(shape.faces.size), edges), shape=(vertex_count, vertex_count))
    _, vertex_components = connected_components(adjacency, directed=False)
    face_components = vertex_components[shape.faces[:, 0]]
    volumes = np.bincount(face_components, np.linalg.det(shape.vertices[shape.faces])) / 6
    return shape.keep_faces(volumes[face_components] > MIN_COMPONENT_VOLUME)


def _unite_solids(shape: Shape) -> manifold3d.Manifold:
    mesh = manifold3d.Mesh64(np.ascontiguousarray(shape.vertices), shape.faces.astype(np.uint64, order="C"))
    return manifold3d.Manifold.batch_boolean(manifold3d.Manifold(mesh).decompose(), manifold3d.OpType.Add)
