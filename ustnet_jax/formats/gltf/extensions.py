"""The glTF extensions that index a primitive's vertices, and the refusal of unknown ones that might."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ustnet_jax.formats.gltf import spec
from ustnet_jax.formats.gltf.container import Container
from ustnet_jax.formats.gltf.spec import Json
from ustnet_jax.formats.revision import Revision, StaleDataError
from ustnet_jax.formats.source import quote_excerpt
from ustnet_jax.geometry.origin import Role
from ustnet_jax.geometry.welding import compute_edge_keys

# An added part takes these from the primitive that lends it its material and attributes.
INHERITED_BY_PARTS = (spec.VARIANTS, spec.FEATURES, "EXT_structural_metadata")
# Extensions that hold collision shapes, which are not updated.
COLLISION_EXTENSION = re.compile(
    r"(KHR|MSFT|OMI)_(physics\w*|collider|collision_\w+|implicit_shapes|rigid_bodies)|MAXAR_nonvisual_geometry"
)
_UPDATED_ON_PRIMITIVES = {spec.DRACO, spec.OUTLINE_EXTENSION, *spec.MESHOPT, *INHERITED_BY_PARTS}
_INDEPENDENT_OF_VERTICES = re.compile(
    r"\w+?_(materials|lights|node|audio|xmp)(_\w+)?|VRMC?(_\w+)?|KHR_interactivity|MOZ_hubs_components"
    rf"|{spec.LOD}|{spec.INSTANCING}|{spec.FEATURES}|EXT_structural_metadata|{COLLISION_EXTENSION.pattern}"
)
_ON_EDGE_WEIGHT = 1e-4


def check_extensions_can_follow(gltf: Json, node: Json, primitive: Json) -> None:
    """Check that no unknown extension could describe the geometry of a primitive that is being rewritten.

    On the primitive and its accessors any unknown extension could. On its node or mesh it must hold a number,
    and at the root it must refer to the mesh, or to an accessor with a row for each vertex or index.

    Args:
        gltf: The file's JSON.
        node: The node that shows the primitive.
        primitive: The primitive before the edit.

    Raises:
        StaleDataError: There is such an extension.
    """
    accessor_indices = [
        *spec.get_accessor_indices(primitive).values(),
        *spec.copy_fields(primitive, "indices").values(),
    ]
    accessors = [gltf["accessors"][index] for index in accessor_indices]
    for owner in (primitive, *accessors):
        for name, _ in _iterate_unknown_extensions(owner):
            if name not in _UPDATED_ON_PRIMITIVES:
                raise StaleDataError(f"the glTF extension {quote_excerpt(name)} of an edited primitive")
    for owner in (node, gltf["meshes"][node["mesh"]]):
        for name, content in _iterate_unknown_extensions(owner):
            if any(True for _ in _iterate_numbers(content)):
                raise StaleDataError(f"the glTF extension {quote_excerpt(name)} of an edited mesh")
    counts = {accessor["count"] for accessor in accessors}
    for owner in (gltf, *gltf.get("scenes", ())):
        for name, content in _iterate_unknown_extensions(owner):
            for key, number in _iterate_numbers(content):
                names_accessor = "accessor" in key and number in range(len(gltf["accessors"]))
                if (key in ("mesh", "meshes") and number == node["mesh"]) or (
                    names_accessor and gltf["accessors"][int(number)]["count"] in counts
                ):
                    raise StaleDataError(
                        f"the glTF extension {quote_excerpt(name)}, which refers to an edited mesh"
                    )


def _iterate_unknown_extensions(owner: Json) -> Iterator[tuple[str, Any]]:
    for name, content in owner.get("extensions", {}).items():
        if not _INDEPENDENT_OF_VERTICES.fullmatch(name):
            yield name, content


def _iterate_numbers(value: Any, key: str = "") -> Iterator[tuple[str, float]]:
    """Yield each number in a JSON value, with the lower-case key of the closest enclosing member."""
    if isinstance(value, dict):
        for inner_key, inner_value in value.items():
            yield from _iterate_numbers(inner_value, inner_key.lower())
    elif isinstance(value, list):
        for inner_value in value:
            yield from _iterate_numbers(inner_value, key)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        yield key, value


def read_columns(container: Container, primitive: Json) -> dict[str, np.ndarray]:
    """Return a primitive's columns as float64, with one for the feature ids that are its vertex indices."""
    columns = {name: values.astype(float) for name, values in container.read_attributes(primitive).items()}
    if any(map(_is_implicit, _get_feature_sets(primitive))):
        vertex_indices = np.arange(len(columns["POSITION"]), dtype=float)
        columns[f"_FEATURE_ID_{_count_feature_attributes(primitive)}"] = vertex_indices[:, None]
    return columns


def update_feature_sets(primitive: Json, columns: Mapping[str, np.ndarray]) -> None:
    """Update the `EXT_mesh_features` of a rebuilt primitive, whose `columns` derive from `read_columns`."""
    for feature_set in _get_feature_sets(primitive):
        if _is_implicit(feature_set):
            feature_set["attribute"] = _count_feature_attributes(primitive) - 1
        ids = columns.get(f"_FEATURE_ID_{feature_set.get('attribute')}")
        if ids is not None:
            feature_set["featureCount"] = max(
                1, len(np.setdiff1d(ids, [feature_set.get("nullFeatureId", -1)]))
            )


def _get_feature_sets(primitive: Json) -> list[Json]:
    return primitive.get("extensions", {}).get(spec.FEATURES, {}).get("featureIds", [])


def _is_implicit(feature_set: Json) -> bool:
    return "attribute" not in feature_set and "texture" not in feature_set


def _count_feature_attributes(primitive: Json) -> int:
    return sum(name.startswith("_FEATURE_ID_") for name in primitive["attributes"])


def remap_outline(
    revision: Revision, outline: np.ndarray, faces: np.ndarray, triangles: np.ndarray
) -> np.ndarray:
    """Find the edges of a rebuilt primitive that lie on its outlined edges.

    Args:
        revision: The change.
        outline: The outlined edges, (E, 2), as vertex indices of `revision.before`.
        faces: The primitive's faces, (F,), as indices into `revision.after`.
        triangles: The same faces, (F, 3), as vertex indices of the rebuilt primitive.

    Returns:
        (N, 2) distinct edges of `triangles`.
    """
    origins = revision.face_origins[faces]
    hosts = revision.before.faces[origins["host"]]
    opposite_edges = compute_edge_keys(np.roll(hosts, -1, axis=1), np.roll(hosts, -2, axis=1))
    is_outlined = (
        np.isin(opposite_edges, compute_edge_keys(*outline.T)) & (origins["role"] <= Role.FRAGMENT)[:, None]
    )
    # A corner lies on the host's edge opposite host corner k if its weight k is zero.
    is_on_edge = (origins["weights"] < _ON_EDGE_WEIGHT) & is_outlined[:, None, :]
    is_selected = (is_on_edge & np.roll(is_on_edge, -1, axis=1)).any(axis=2)
    edges = np.dstack([triangles, np.roll(triangles, -1, axis=1)])[is_selected]
    return edges[np.sort(np.unique(compute_edge_keys(*edges.T), return_index=True)[1])]
