"""The primitives of a part that is copied into a glTF file, from another glTF file or from any format."""

import re
from typing import NamedTuple, Self

import numpy as np

from ustnet_jax.formats.gltf import materials, spec
from ustnet_jax.formats.gltf.copied_materials import MaterialImporter, inline_material
from ustnet_jax.formats.gltf.reader import Gltf, PrimitiveInstance
from ustnet_jax.formats.gltf.scene import transform_vectors
from ustnet_jax.formats.gltf.spec import Json
from ustnet_jax.formats.gltf.vertices import VertexTable, interpolate_columns, is_in_range, select_rows
from ustnet_jax.formats.revision import PartCopy, Revision
from ustnet_jax.geometry.color_space import convert_srgb_to_linear
from ustnet_jax.geometry.origin import Role
from ustnet_jax.geometry.shape import NO_MATERIAL, Material

# The rigging comes from the host, and feature ids would index the metadata of the wrong file.
_COPIED_COLUMN = re.compile(r"TANGENT|(TEXCOORD|COLOR)_[0-9]+|_(?!FEATURE_ID_).*")


class CopiedPrimitive(NamedTuple):
    """The faces of a copied part that have one material.

    Attributes:
        faces: Their indices among the part's faces, (F,).
        corners: 3 F rows of each column other than the rigging. Directions are in world space.
        material: The inlined material, the index of one of the host's, or None.
        required_extensions: The `extensionsRequired` of the part's file.
        node_fields: The custom properties of the node that showed the faces.
    """

    faces: np.ndarray
    corners: VertexTable
    material: Json | int | None
    required_extensions: tuple[str, ...] = ()
    node_fields: Json | None = None

    def select_faces(self, rows: np.ndarray) -> Self:
        """Return the primitive with only the faces at the indices `rows` of `faces`."""
        corner_rows = (3 * rows[:, None] + np.arange(3)).ravel()
        return self._replace(faces=self.faces[rows], corners=select_rows(self.corners, corner_rows))


def extract_primitives(document: Gltf, revision: Revision) -> tuple[CopiedPrimitive, ...]:
    """Return the primitives of the part `revision.after`, or none if some of it is not from the file."""
    if (revision.roles == Role.PART).any():
        return ()
    return tuple(
        _extract_primitive(document, revision, instance, faces)
        for instance in document.instances
        if len(faces := np.flatnonzero(is_in_range(revision.hosts, instance.faces)))
    )


def _extract_primitive(
    document: Gltf, revision: Revision, instance: PrimitiveInstance, faces: np.ndarray
) -> CopiedPrimitive:
    primitive = instance.primitive
    table = {
        name: document.container.read_attribute(primitive, name).astype(float)
        for name in primitive["attributes"]
        if _COPIED_COLUMN.fullmatch(name)
    }
    if "TANGENT" in table:
        matrices = instance.pose.compute_matrices(document.read_rigging(primitive, instance.pose))[:, :3, :3]
        directions, handedness = np.hsplit(table["TANGENT"], [3])
        handedness = -handedness if instance.pose.is_mirrored else handedness
        table["TANGENT"] = np.c_[transform_vectors(matrices, directions), handedness]
    triangles = revision.before.faces[revision.hosts[faces]] - instance.vertices.start
    corners = interpolate_columns(table, triangles, revision.face_origins["weights"][faces])
    return CopiedPrimitive(
        faces,
        corners,
        inline_material(document.container, primitive["material"]) if "material" in primitive else None,
        tuple(document.json.get("extensionsRequired", ())),
        spec.copy_fields(document.scene.nodes[instance.node], "extras"),
    )


def list_copied_primitives(
    document: Gltf, revision: Revision, part_copy: PartCopy, importer: MaterialImporter
) -> list[CopiedPrimitive]:
    """Return the primitives of a copy, with `faces` that index `part_copy.faces` and current directions."""
    part = part_copy.part
    if not part.keeps_looks:
        return [CopiedPrimitive(np.arange(len(part_copy.faces)), {}, None)]
    if part.primitives:
        primitives = [_restrict_to_copy(primitive, part_copy) for primitive in part.primitives]
        primitives = [primitive for primitive in primitives if len(primitive.faces)]
    else:
        slots = revision.after.material_slots[part_copy.faces]
        primitives = [
            _convert_faces(document, revision, part_copy, np.flatnonzero(slots == slot), importer)
            for slot in np.unique(slots)
        ]
    return [_update_directions(revision, part_copy, primitive) for primitive in primitives]


def _restrict_to_copy(primitive: CopiedPrimitive, part_copy: PartCopy) -> CopiedPrimitive:
    faces = np.flatnonzero(np.isin(part_copy.source_faces, primitive.faces))
    rows = np.searchsorted(primitive.faces, part_copy.source_faces[faces])
    return primitive.select_faces(rows)._replace(faces=faces)


def _convert_faces(
    document: Gltf, revision: Revision, part_copy: PartCopy, rows: np.ndarray, importer: MaterialImporter
) -> CopiedPrimitive:
    """Build a primitive from the `Shape` of a part, for the faces `rows` of its copy."""
    source = part_copy.part.shape.keep_faces(part_copy.source_faces[rows])
    slot = revision.after.material_slots[part_copy.faces[rows[0]]]
    material: Json | int | None = _find_host_material(document, slot)
    if material is None:
        # glTF's default material is a metal, so faces without one get a matt one.
        original_material = Material("default") if slot == NO_MATERIAL else revision.after.materials[slot]
        material = importer.convert_material(original_material, has_uvs=source.uvs is not None)
        transform = materials.get_main_uv_transform({})
    else:
        transform = materials.get_main_uv_transform(document.json["materials"][material])
    corners = {}
    if source.uvs is not None:
        stored_uvs = transform.to_stored_uvs(np.nan_to_num(source.uvs).reshape(-1, 2))
        set_count = int(transform.column.removeprefix("TEXCOORD_")) + 1
        corners = {f"TEXCOORD_{index}": stored_uvs for index in range(set_count)}
    if source.colors is not None:
        corners["COLOR_0"] = convert_srgb_to_linear(source.colors[source.faces.ravel()])
    elif source.face_colors is not None:
        corners["COLOR_0"] = convert_srgb_to_linear(source.face_colors.repeat(3, axis=0))
    return CopiedPrimitive(rows, corners, material)


def _find_host_material(document: Gltf, slot: int) -> int | None:
    """Return the file's index of the material `slot` of the new shape, or None if the file lacks it."""
    faces = np.flatnonzero(document.shape.material_slots == slot)
    if slot == NO_MATERIAL or not len(faces):
        return None
    return next(
        instance.primitive["material"] for instance in document.instances if int(faces[0]) in instance.faces
    )


def _update_directions(
    revision: Revision, part_copy: PartCopy, primitive: CopiedPrimitive
) -> CopiedPrimitive:
    """Add the normals of the copy, and deform the tangents with it. Tangents are useless without normals."""
    corners = dict(primitive.corners)
    tangents = corners.pop("TANGENT", None)
    if part_copy.part.normals is None:
        return primitive._replace(corners=corners)
    faces = part_copy.faces[primitive.faces]
    corners["NORMAL"] = revision.normals[faces].reshape(-1, 3)
    if tangents is not None:
        subset = PartCopy(part_copy.part, faces, part_copy.source_faces[primitive.faces])
        directions = subset.transport_directions(
            revision.after, tangents[:, :3].reshape(-1, 3, 3), is_normal=False
        )
        corners["TANGENT"] = np.c_[directions.reshape(-1, 3), np.where(tangents[:, 3] < 0, -1, 1)]
    return primitive._replace(corners=corners)
