"""A patch (faces to remove and to add), and applying it to a shape with its colours, UVs and materials."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.errors import UserError, format_suggestion
from ustnet_jax.geometry.attachment import RemovedSurface
from ustnet_jax.geometry.auxiliary_objects import append_level_tag, find_collision_faces, parse_level_number
from ustnet_jax.geometry.copied_looks import copy_part_looks
from ustnet_jax.geometry.members import Members
from ustnet_jax.geometry.naming import create_unique_name
from ustnet_jax.geometry.normals import find_inward_faces
from ustnet_jax.geometry.origin import FACE_ORIGIN, NOT_COPIED, VERTEX_ORIGIN, CopiedPart, Origin
from ustnet_jax.geometry.origin import Role as Role
from ustnet_jax.geometry.projection import project_onto_triangles
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.geometry.welding import FaceAdjacency


@dataclasses.dataclass(frozen=True, eq=False)
class Patch:
    """Faces to remove from a mesh and faces to add to it, in the mesh's own coordinates.

    A cloud's patch has no faces: it removes the points `removed`, and adds `vertices`.

    Attributes:
        removed: The indices of the source faces to remove, including those that a cut splits, (R,).
        vertices: The new vertices, (N, 3).
        faces: The new triangles, (M, 3). They index the source's vertices followed by the new ones.
        hosts: Each new face's source face, (M,).
        roles: Each new face's `Role`, (M,).
        name: The name of the object that the added part becomes.
        material: The part's material, by name or by index into the source's `materials`. By default it is
            that of the member which is most similar to the part.
        object_faces: The source faces of the edited object, (K,). Only these can be the donor of the part's
            material. By default all faces can.
        copied_part: The original of the added part, whose faces are those with `Role.PART`, in order. The
            part then keeps its winding and its object names, and its looks if `copied_part.keeps_looks`.
    """

    removed: np.ndarray
    vertices: np.ndarray
    faces: np.ndarray = dataclasses.field(default_factory=lambda: np.empty((0, 3), np.int64))
    hosts: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    roles: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    name: str = "part"
    material: int | str | None = None
    object_faces: np.ndarray | None = None
    copied_part: CopiedPart | None = None


def replace_vertices(shape: Shape, vertices: np.ndarray) -> Shape:
    """Return `shape` with new vertex positions, (V, 3). A writer updates the source file's normals."""
    return dataclasses.replace(shape, vertices=vertices)


def apply_patch(shape: Shape, patch: Patch) -> Shape:
    """Apply a patch, and derive the colours, UVs, materials and `Origin` records of what it adds.

    Vertices that only removed faces used are dropped, and so are loose ones on the removed surface. The
    part's faces may be flipped to wind outward.

    Args:
        shape: A mesh or a cloud.
        patch: A patch that indexes `shape`.

    Returns:
        A shape with the kept faces (or points) in their order, followed by the new ones.

    Raises:
        UserError: No face has the patch's `material`.
    """
    if shape.is_mesh:
        return apply_mesh_patches(shape, [patch])
    return _apply_cloud_patch(shape, patch)


def apply_mesh_patches(shape: Shape, patches: Sequence[Patch]) -> Shape:
    """Apply several patches in sequence, as `apply_patch` does.

    Args:
        shape: A mesh.
        patches: Patches that all index `shape`, and that concern disjoint sets of its faces.

    Returns:
        The patched mesh.

    Raises:
        UserError: No face has a patch's `material`.
    """
    vertex_indices = np.arange(len(shape.vertices))
    face_indices = np.arange(len(shape.faces))
    for patch in patches:
        new_indices = len(shape.vertices) + np.arange(np.size(patch.vertices) // 3)
        reindexed_patch = dataclasses.replace(
            patch,
            removed=face_indices[np.asarray(patch.removed, np.int64)],
            faces=np.r_[vertex_indices, new_indices][np.asarray(patch.faces, np.int64)],
            hosts=face_indices[np.asarray(patch.hosts, np.int64)],
            object_faces=None if patch.object_faces is None else face_indices[patch.object_faces],
        )
        is_face_kept = np.ones(len(shape.faces), bool)
        is_face_kept[reindexed_patch.removed] = False
        shape, is_vertex_kept = _apply_mesh_patch(shape, reindexed_patch, is_face_kept)
        vertex_indices = (np.cumsum(is_vertex_kept) - 1)[vertex_indices]
        face_indices = (np.cumsum(is_face_kept) - 1)[face_indices]
    return shape


def _apply_mesh_patch(shape: Shape, patch: Patch, is_face_kept: np.ndarray) -> tuple[Shape, np.ndarray]:
    """Return the patched mesh, and a mask of the source's and the patch's vertices that it keeps."""
    new_vertices = np.reshape(patch.vertices, (-1, 3))
    vertices = np.concatenate([shape.vertices, new_vertices])
    new_faces = np.array(patch.faces, np.int64).reshape(-1, 3)
    records = np.zeros(len(new_faces), FACE_ORIGIN)
    records["host"] = patch.hosts
    records["donor"] = patch.hosts
    records["role"] = patch.roles
    is_fragment = records["role"] == Role.FRAGMENT
    is_part = records["role"] == Role.PART
    is_new_surface = records["role"] > Role.FRAGMENT  # Caps and the part.
    appearance = (shape.colors, shape.face_colors, shape.uvs, shape.face_materials)
    has_appearance = any(attribute is not None for attribute in appearance)
    copied_part = patch.copied_part
    copies_looks = copied_part is not None and copied_part.keeps_looks
    inherits_looks = is_new_surface & ~is_part if copies_looks else is_new_surface
    members = Members(shape) if inherits_looks.any() and has_appearance else None

    fragment_hosts = shape.faces[records["host"][is_fragment]]
    new_faces[is_fragment] = _prefer_host_vertices(vertices, new_faces[is_fragment], fragment_hosts)
    if is_part.any():
        part = FaceAdjacency(vertices[new_faces[is_part]])
        hosts = records["host"][is_part]
        if copied_part is None:
            # A component of the part that shares an edge with the rest of the mesh keeps its winding.
            other_faces = np.r_[shape.faces[is_face_kept], new_faces[~is_part]]
            is_fixed = np.isin(new_faces[is_part], other_faces).sum(axis=1) > 1
            flipped_faces = np.flatnonzero(is_part)[find_inward_faces(part, is_fixed=is_fixed)]
            new_faces[flipped_faces] = new_faces[flipped_faces, ::-1]
        is_eligible = _find_eligible_donors(shape, patch)
        records["host"][is_part] = _restrict_hosts_to_one_object(shape, part, hosts)
        records["donor"][is_part] = (
            members.select_donor_face(part, hosts, is_eligible) if members else hosts[0]
        )
    if len(records) and (shape.origin or has_appearance):
        host_corners = shape.vertices[shape.faces[records["host"]]]
        records["weights"] = _compute_corner_weights(host_corners, vertices[new_faces])

    uvs = None
    if shape.uvs is not None:
        new_uvs = records["weights"] @ shape.uvs[records["host"]]
        if members:
            corners = vertices[new_faces[is_new_surface]]
            new_uvs[is_new_surface] = members.generate_uvs(corners, records["donor"][is_new_surface])
        uvs = np.concatenate([shape.uvs[is_face_kept], new_uvs])
    colors = shape.colors
    if colors is not None:
        interpolated_colors = interpolate_vertex_values(
            colors[shape.faces], new_faces, records, len(vertices)
        )
        colors = np.concatenate([colors, np.rint(interpolated_colors[len(colors) :]).astype(np.uint8)])
    donors = np.r_[np.flatnonzero(is_face_kept), records["donor"]]
    result = Shape(
        vertices,
        np.concatenate([shape.faces[is_face_kept], new_faces]),
        colors=colors,
        face_colors=None if shape.face_colors is None else shape.face_colors[donors],
        uvs=uvs,
        face_materials=None if shape.face_materials is None else shape.face_materials[donors],
        materials=shape.materials,
        face_objects=_assign_object_names(shape, is_face_kept, records, patch),
    )
    if copied_part and copies_looks:
        result = copy_part_looks(result, is_face_kept.sum() + np.flatnonzero(is_part), copied_part.shape)
    no_vertices = np.full(len(new_vertices), -1)
    origin = _compose_origin(shape, result.colors, no_vertices, is_face_kept, records, copied_part)
    result = dataclasses.replace(result, origin=origin)
    is_vertex_kept = _find_surviving_loose_vertices(shape, vertices, is_face_kept, new_faces[is_fragment])
    is_vertex_kept[result.faces] = True
    return result.keep_vertices(is_vertex_kept), is_vertex_kept


def _find_surviving_loose_vertices(
    shape: Shape, vertices: np.ndarray, is_face_kept: np.ndarray, fragments: np.ndarray
) -> np.ndarray:
    """Mask those of `vertices` that `shape` has without a face, unless they lie on the removed surface."""
    is_loose = np.arange(len(vertices)) < len(shape.vertices)
    is_loose[shape.faces] = False
    if is_loose.any() and not is_face_kept.all():
        remaining_faces = np.r_[shape.faces[is_face_kept & ~find_collision_faces(shape)], fragments]
        removed_surface = RemovedSurface(vertices[shape.faces[~is_face_kept]], vertices[remaining_faces])
        is_loose[is_loose] = ~removed_surface.contains(vertices[is_loose])
    return is_loose


def interpolate_vertex_values(
    values: np.ndarray, faces: np.ndarray, records: np.ndarray, vertex_count: int
) -> np.ndarray:
    """Derive a vertex attribute for new faces from the source's.

    A vertex on a cut is interpolated in the face that was cut. A vertex of a part takes its donor's mean.

    Args:
        values: The attribute at the corners of the source's faces, (F, 3, K).
        faces: The vertex indices of the new faces, (M, 3).
        records: Their `FACE_ORIGIN` records, (M,).
        vertex_count: The number of vertices that `faces` indexes.

    Returns:
        (vertex_count, K) values, which are zero for a vertex that `faces` does not use.
    """
    corner_values = records["weights"].astype(float) @ values[records["host"]]
    is_part = records["role"] == Role.PART
    corner_values[is_part] = values[records["donor"][is_part]].mean(axis=1, keepdims=True)
    # A shared vertex takes its value from the lowest role: a fragment before a cap, and a cap before a part.
    order = np.argsort(records["role"], kind="stable")
    vertices, first_corners = np.unique(faces[order], return_index=True)
    result = np.zeros((vertex_count, values.shape[2]))
    result[vertices] = corner_values[order].reshape(-1, values.shape[2])[first_corners]
    return result


def _apply_cloud_patch(cloud: Shape, patch: Patch) -> Shape:
    """Remove and add points. A new point copies the attributes of the nearest kept one."""
    is_kept = np.ones(len(cloud.vertices), bool)
    is_kept[np.asarray(patch.removed, np.int64)] = False
    new_points = np.reshape(patch.vertices, (-1, 3))
    sources = np.flatnonzero(is_kept) if is_kept.any() else np.arange(len(is_kept))
    nearest_indices = sources[KDTree(cloud.vertices[sources]).query(new_points)[1]]
    colors = None if cloud.colors is None else np.concatenate([cloud.colors, cloud.colors[nearest_indices]])
    origin = _compose_origin(cloud, colors, nearest_indices, np.empty(0, bool), np.empty(0, FACE_ORIGIN))
    result = Shape(np.concatenate([cloud.vertices, new_points]), colors=colors, origin=origin)
    return result.keep_vertices(np.r_[is_kept, np.ones(len(new_points), bool)])


def _prefer_host_vertices(vertices: np.ndarray, fragments: np.ndarray, hosts: np.ndarray) -> np.ndarray:
    """Replace each index in `fragments`, (M, 3), with that of a coincident corner of its host, (M, 3).

    A seam has several vertices at one position, and a fragment must use the one on its host's side.
    """
    is_coincident = (vertices[fragments][:, :, None] == vertices[hosts][:, None]).all(axis=3)
    host_vertices = np.take_along_axis(hosts, is_coincident.argmax(axis=2), 1)
    return np.where(is_coincident.any(axis=2), host_vertices, fragments)


def _find_eligible_donors(shape: Shape, patch: Patch) -> np.ndarray:
    """Return a mask, (F,), of the faces whose appearance the patch's part may copy."""
    is_in_object = np.full(len(shape.faces), patch.object_faces is None)
    if patch.object_faces is not None:
        is_in_object[patch.object_faces] = True
    if patch.material is None:
        return is_in_object
    has_material = shape.material_slots == _find_material_slot(shape, patch.material)
    return has_material & is_in_object if (has_material & is_in_object).any() else has_material


def _find_material_slot(shape: Shape, material: int | str) -> int:
    """Resolve a material's name or index. Raise `UserError` if no face uses it."""
    names = {
        slot: shape.materials[slot].name for slot in np.unique(shape.material_slots).tolist() if slot >= 0
    }
    for slot, name in names.items():
        if material in (slot, name):
            return slot
    hint = (
        format_suggestion(str(material), names.values()) if names else "leave it out, as the shape has none"
    )
    raise UserError(f"no face has the material {material!r}; {hint}")


def _restrict_hosts_to_one_object(shape: Shape, part: FaceAdjacency, hosts: np.ndarray) -> np.ndarray:
    """Give a part one parent, the object that hosts most of its area.

    Returns:
        `hosts`, in which a face that another object hosted has the host of the nearest face in the parent.
    """
    if shape.face_objects is None:
        return hosts
    objects = np.unique(shape.face_objects[hosts], return_inverse=True)[1]
    is_in_parent = objects == np.bincount(objects, part.areas).argmax()
    centers = part.corners.mean(axis=1)
    nearest_indices = KDTree(centers[is_in_parent]).query(centers)[1]
    return np.where(is_in_parent, hosts, hosts[is_in_parent][nearest_indices])


def _compute_corner_weights(host_corners: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Return the barycentric coordinates, (M, 3, 3), of each corner's closest point on its host triangle.

    They are exact for a corner that coincides with one of the host's.
    """
    triangles = np.repeat(host_corners, 3, axis=0)
    points = corners.reshape(-1, 3)
    is_coincident = (triangles == points[:, None]).all(axis=2)
    weights = project_onto_triangles(triangles, points)[0]
    one_hot_weights = np.eye(3)[is_coincident.argmax(axis=1)]
    return np.where(is_coincident.any(axis=1)[:, None], one_hot_weights, weights).reshape(-1, 3, 3)


def _assign_object_names(
    shape: Shape, is_face_kept: np.ndarray, records: np.ndarray, patch: Patch
) -> np.ndarray | None:
    """Return the new `face_objects`. Each object of the part gets a unique name; others keep the host's."""
    is_part = records["role"] == Role.PART
    if shape.face_objects is None and not is_part.any():
        return None
    old_names = shape.object_names.astype(object)
    names = old_names[records["host"]]
    if is_part.any():
        part_faces = np.flatnonzero(is_part)
        level_number = parse_level_number(names[part_faces[0]])
        part_names = np.full(len(part_faces), patch.name, object)
        used_names = set(old_names.tolist())
        if patch.copied_part:  # It may take the name of an object that it replaces.
            part_names = patch.copied_part.shape.object_names
            used_names = {*old_names[is_face_kept].tolist(), *names[~is_part].tolist()}
        for part_name in dict.fromkeys(part_names.tolist()):
            # Game engines assign an object to a level of detail by its own name.
            name = create_unique_name(append_level_tag(part_name, level_number), used_names)
            used_names.add(name)
            names[part_faces[part_names == part_name]] = name
    return np.concatenate([old_names[is_face_kept], names])


def _compose_origin(
    shape: Shape,
    colors: np.ndarray | None,
    nearest_vertices: np.ndarray,
    is_face_kept: np.ndarray,
    records: np.ndarray,
    copied_part: CopiedPart | None = None,
) -> Origin | None:
    """Compose a patch's records with `shape.origin`, because `shape` may already have been patched.

    Args:
        shape: The shape before the patch.
        colors: The colours of its vertices, followed by those of the new ones.
        nearest_vertices: For each new vertex, the vertex of `shape` whose attributes it copies, or -1.
        is_face_kept: A mask, (F,), of the faces of `shape`.
        records: The `FACE_ORIGIN` records of the new faces, relative to `shape`.
        copied_part: The original of the new faces with `Role.PART`, if they are a copy.
    """
    if shape.origin is None:
        return None
    old_vertices = shape.origin.get_vertex_records(len(shape.vertices))
    new_vertices = np.zeros(len(nearest_vertices), VERTEX_ORIGIN)
    new_vertices["new"] = True
    new_vertices["source"] = np.where(nearest_vertices < 0, -1, old_vertices["source"][nearest_vertices])
    if colors is not None:
        new_vertices["color"] = colors[len(old_vertices) :]

    old_faces = shape.origin.get_face_records(len(shape.faces))
    new_faces = old_faces[records["host"]]
    new_faces["role"] = np.maximum(new_faces["role"], records["role"])
    new_faces["weights"] = records["weights"] @ new_faces["weights"]
    new_faces["donor"] = old_faces["donor"][records["donor"]]
    new_faces["copied_part"] = NOT_COPIED
    copied_parts = shape.origin.copied_parts
    if copied_part:
        is_part = records["role"] == Role.PART
        new_faces["copied_part"][is_part] = len(copied_parts)
        new_faces["copied_face"][is_part] = np.arange(is_part.sum())
        copied_parts = (*copied_parts, copied_part)
    return dataclasses.replace(
        shape.origin,
        copied_parts=copied_parts,
        vertices=np.concatenate([old_vertices, new_vertices]),
        faces=np.concatenate([old_faces[is_face_kept], new_faces]),
    )
