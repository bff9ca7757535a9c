"""UVs for caps and parts in the UV sets that a `Shape` does not hold."""

import contextlib

import numpy as np

from ustnet_jax.formats.gltf import materials, spec
from ustnet_jax.formats.gltf.reader import Gltf, PrimitiveInstance
from ustnet_jax.formats.gltf.spec import MALFORMED_ERRORS, Json
from ustnet_jax.formats.revision import Revision
from ustnet_jax.geometry.shape import Material, Shape


def project_uv_set(
    document: Gltf, revision: Revision, donor: PrimitiveInstance, column: str, faces: np.ndarray
) -> np.ndarray:
    """Project new faces into a UV set, by the method that `apply_patch` uses for the main one.

    Args:
        document: The file.
        revision: The change.
        donor: The primitive that holds the donors of the faces.
        column: The name of the UV set, such as "TEXCOORD_1".
        faces: The indices of caps or of a part's faces in `revision.after`, (F,).

    Returns:
        The values to store for their corners, (3 F, 2).
    """
    from ustnet_jax.geometry.members import Members  # Reading a file must not load SciPy.

    texture = _find_texture_reference(document.json, donor.primitive, column)
    transform = materials.UvTransform.from_texture(texture)
    images = {}
    # Without an image, the donor's UV region alone bounds the projection.
    with contextlib.suppress(*MALFORMED_ERRORS):
        images["color"] = document.container.read_image(document.json["textures"][texture["index"]]["source"])
    triangles = revision.before.faces[donor.faces.start : donor.faces.stop]
    uvs = transform.to_shape_uvs(document.container.read_attribute(donor.primitive, column).astype(float))
    surface = Shape(
        revision.before.vertices,
        triangles,
        uvs=uvs[triangles - donor.vertices.start],
        face_materials=np.zeros(len(triangles), np.int64),
        materials=(Material(textures=images),),
    )
    corners = revision.after.vertices[revision.after.faces[faces]]
    projected_uvs = Members(surface).generate_uvs(corners, revision.donors[faces] - donor.faces.start)
    return transform.to_stored_uvs(projected_uvs.reshape(-1, 2))


def _find_texture_reference(gltf: Json, primitive: Json, column: str) -> Json:
    """Return the first texture reference of the primitive's materials that reads `column`, or {}."""
    mappings = primitive.get("extensions", {}).get(spec.VARIANTS, {}).get("mappings", ())
    for container in (primitive, *mappings):
        entry = materials.get_material_entry(gltf, container)
        # The core textures come first, and those of extensions after them.
        for reference in (*materials.get_texture_references(entry).values(), *spec.iterate_objects(entry)):
            if "index" in reference and materials.UvTransform.from_texture(reference).column == column:
                return reference
    return {}
