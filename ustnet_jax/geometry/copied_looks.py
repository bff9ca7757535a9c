"""The materials, UVs and colours of a part that is copied from one shape into another."""

import dataclasses

import numpy as np

from ustnet_jax.geometry.color_space import convert_linear_to_srgb, convert_srgb_to_linear
from ustnet_jax.geometry.naming import remove_duplicate_suffix
from ustnet_jax.geometry.shape import NO_MATERIAL, Material, Shape

_WHITE = 255
_FACTOR_TOLERANCE = 1e-4  # Exporters round a material's factors differently.


def is_same_material(first: Material, second: Material) -> bool:
    """Return whether two materials are equal, apart from rounding and a duplicate's suffix in the name.

    `double_sided` is ignored too, because OBJ cannot state it.
    """

    def list_labels(material: Material) -> tuple[object, ...]:
        return remove_duplicate_suffix(material.name), material.alpha_mode, material.wrap, material.textures

    def list_factors(material: Material) -> list[float]:
        scalars = (material.metallic, material.roughness, material.alpha_cutoff, material.normal_scale)
        return [*scalars, *material.color, *material.emissive, *material.uv_scale, *material.uv_offset]

    return list_labels(first) == list_labels(second) and np.allclose(
        list_factors(first), list_factors(second), rtol=0, atol=_FACTOR_TOLERANCE
    )


def copy_part_looks(shape: Shape, faces: np.ndarray, part: Shape) -> Shape:
    """Give some faces of a mesh the looks of the part that they are a copy of.

    Args:
        shape: The mesh. Where it lacks an attribute of the part, it gets white, UV 0 or no material.
        faces: (F,) indices of its faces, which share no vertex with its others.
        part: A mesh with F faces. Those of its materials that `shape` has already are not added again.

    Returns:
        The mesh with the new looks.
    """
    materials = list(shape.materials)
    new_slots = np.full(len(part.materials) + 1, NO_MATERIAL)
    for slot in np.unique(part.material_slots[part.material_slots >= 0]):
        matches = (
            index
            for index, existing_material in enumerate(shape.materials)
            if is_same_material(existing_material, part.materials[slot])
        )
        new_slots[slot] = next(matches, len(materials))
        if new_slots[slot] == len(materials):
            materials.append(part.materials[slot])
    slots = None if part.face_materials is None else new_slots[part.face_materials]
    corner_colors = None if part.colors is None else part.colors[part.faces].reshape(-1, 4)
    face_count = len(shape.faces)
    return dataclasses.replace(
        shape,
        colors=_replace_rows(
            shape.colors, len(shape.vertices), shape.faces[faces].ravel(), corner_colors, _WHITE
        ),
        face_colors=_replace_rows(shape.face_colors, face_count, faces, part.face_colors, _WHITE),
        uvs=_replace_rows(shape.uvs, face_count, faces, part.uvs, 0),
        face_materials=_replace_rows(shape.face_materials, face_count, faces, slots, NO_MATERIAL),
        materials=tuple(materials),
    )


def _replace_rows(
    values: np.ndarray | None, row_count: int, rows: np.ndarray, new_values: np.ndarray | None, default: int
) -> np.ndarray | None:
    """Return a copy of `values` with `rows` set to `new_values`. None stands for rows of `default`."""
    if values is not None:
        result = values.copy()
    elif new_values is not None:
        result = np.full((row_count, *new_values.shape[1:]), default, new_values.dtype)
    else:
        return None
    result[rows] = default if new_values is None else new_values
    return result


def has_part_looks(shape: Shape, faces: np.ndarray, part: Shape) -> bool:
    """Return whether the `faces` of `shape` still have the looks that `copy_part_looks` gave them."""
    expected = copy_part_looks(shape, faces, part)
    for key in ("colors", "face_colors", "uvs"):
        values = getattr(expected, key)
        if values is not None and not (
            getattr(shape, key) is not None and np.array_equal(getattr(shape, key), values, equal_nan=True)
        ):
            return False
    materials = (*expected.materials, Material())
    slot_pairs = np.unique(np.c_[shape.material_slots, expected.material_slots][faces], axis=0)
    return all(is_same_material(materials[first], materials[second]) for first, second in slot_pairs)


def revert_part_looks(shape: Shape, is_copied: np.ndarray, host: Shape, donors: np.ndarray) -> Shape:
    """Restrict the looks of a copied part to the attributes and materials of its host.

    Args:
        shape: The host with the part.
        is_copied: A mask, (F,), of the part's faces.
        host: The mesh without the part.
        donors: For each face of `shape`, the face of `host` whose UVs and material it takes, (F,).

    Returns:
        The mesh. If `host` has colours, the part's include the base colours of its materials.
    """
    material_colors = np.array([material.color for material in (*shape.materials, Material())])
    factors = material_colors[shape.material_slots[is_copied]]
    colors = None
    if host.colors is not None and shape.colors is not None:
        colors = shape.colors.copy()
        corners = shape.faces[is_copied].ravel()
        colors[corners] = convert_linear_to_srgb(
            convert_srgb_to_linear(colors[corners]) * factors.repeat(3, 0)
        )
    face_colors = None
    if host.face_colors is not None and shape.face_colors is not None:
        face_colors = shape.face_colors.copy()
        face_colors[is_copied] = convert_linear_to_srgb(
            convert_srgb_to_linear(face_colors[is_copied]) * factors
        )
    uvs = None
    if host.uvs is not None and shape.uvs is not None:
        uvs = shape.uvs.copy()
        uvs[is_copied] = host.uvs[donors[is_copied]].mean(axis=1, keepdims=True)
    return dataclasses.replace(
        shape,
        colors=colors,
        face_colors=face_colors,
        uvs=uvs,
        face_materials=None if host.face_materials is None else host.face_materials[donors],
        materials=host.materials,
    )
