"""The schema of the editor's file: its records, as dictionaries, lists, numbers, text and arrays.

A record is a dictionary whose key "record" holds its tag. The tags and the stored keys are the file format,
so they stay as they are when a class or a field is renamed.
"""

from typing import Any

import numpy as np

from ustnet_jax.editing.classifier import OccupancyClassifier
from ustnet_jax.editing.deformation import Deformation
from ustnet_jax.editing.donors import Donor, Member
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.segmenter import Segmenter
from ustnet_jax.editing.settings import Settings
from ustnet_jax.editing.voxels import Box
from ustnet_jax.schema import RecordSchema

TAG_KEY = "record"
# By tag. No other class is ever built from a file.
SCHEMAS: dict[str, RecordSchema[Any]] = {
    "Box": RecordSchema(Box, {"low": "low", "size": "size"}),
    "Deformation": RecordSchema(Deformation, {"bends": "has_bends", "settings": "settings"}),
    "Donor": RecordSchema(
        Donor,
        {
            "name": "name",
            "members": "members",
            "body": "body_occupancy",
            "box": "body_box",
            "style": "style_features",
            "flaw": "base_cost",
        },
    ),
    "Judge": RecordSchema(OccupancyClassifier, {"zone": "zone", "weights": "weights", "bias": "bias"}),
    "Member": RecordSchema(
        Member,
        {
            "vertices": "vertices",
            "faces": "faces",
            "profile": "stretch_profile",
            "handles": "handles",
            "joints": "joint_labels",
            "inward": "inward_directions",
            "context": "context",
            "probes": "probes",
            "clearances": "clearances",
            "stands": "is_on_floor",
        },
    ),
    "PartEditor": RecordSchema(
        PartEditor,
        {
            "segmenter": "segmenter",
            "judge": "classifier",
            "shares": "part_fractions",
            "stands_on_part": "stands_on_part",
            "walls": "is_wall_part",
            "donors": "donors",
            "settings": "settings",
        },
    ),
    "Segmenter": RecordSchema(
        Segmenter, {"variables": "variables", "axes": "axes", "cloud_size": "cloud_size"}
    ),
    "Settings": RecordSchema(
        Settings,
        {
            "seed": "seed",
            "examples": "example_count",
            "neighbours": "neighbor_count",
            "stiffness": "alignment_stiffness",
            "width": "segmenter_width",
            "steps": "segmenter_steps",
            "learning_rate": "learning_rate",
            "steps_a_graft": "steps_per_graft",
            "readings": "cut_thresholds",
            "cutting_cost": "cutting_cost",
            "severing_cost": "severing_cost",
            "least_gain": "min_cut_gain_fraction",
            "overrun": "max_overrun_distance",
            "crumb": "min_component_fraction",
            "longest_strut": "max_strut_length",
            "strut_radius": "strut_radius",
            "donors": "max_donor_count",
            "most_faces": "max_donor_face_count",
            "trial_hosts": "trial_host_count",
            "fitted": "fitted_donor_count",
            "clearance": "max_clearance",
            "gap": "max_joint_gap",
            "anchor_weight": "anchor_weight",
            "distortion_cost": "distortion_cost",
            "unlikeness_cost": "dissimilarity_cost",
            "style_cost": "style_cost",
            "cut_cost": "cap_cost",
            "oddity_cost": "outlier_cost",
            "faintness_cost": "weak_trait_cost",
            "most_misfit": "max_fit_error",
            "footing": "floor_height_fraction",
            "least_conviction": "min_target_probability",
            "most_leftover": "max_part_remaining_fraction",
            "most_bite": "max_body_removed_fraction",
            "least_success": "min_success_fraction",
            "left_by_a_warp": "max_warp_residual_fraction",
            "left_by_a_stretch": "min_bend_gain_fraction",
            "most_shear": "max_anisotropy",
            "most_crushed": "max_distorted_fraction",
        },
        missing_values={"seed": 0},
    ),
}
_TAGS = {schema.record_type: tag for tag, schema in SCHEMAS.items()}


def serialize_value(value: Any) -> Any:
    """Convert a value to its stored form.

    Args:
        value: a record, a tuple of values, an array, a dictionary of arrays, a scalar or None.

    Returns:
        The value with records as tagged dictionaries, tuples as lists, and 64-bit arrays as 32-bit ones.

    Raises:
        TypeError: for a named tuple that has no schema.
    """
    if tag := _TAGS.get(type(value)):
        fields = SCHEMAS[tag].serialize(value)
        return {TAG_KEY: tag} | {key: serialize_value(field) for key, field in fields.items()}
    if hasattr(value, "_fields"):
        raise TypeError(f"{type(value).__name__} has no entry in SCHEMAS")
    if isinstance(value, tuple):
        return [serialize_value(item) for item in value]
    if isinstance(value, np.ndarray) and value.itemsize == 8:
        return value.astype(f"{value.dtype.kind}4")
    return value


def deserialize_value(stored: Any) -> Any:
    """Invert `serialize_value`.

    Raises:
        KeyError: for an unknown tag, or a record that lacks one of its keys.
    """
    if isinstance(stored, dict) and TAG_KEY in stored:
        fields = {key: deserialize_value(field) for key, field in stored.items()}
        return SCHEMAS[stored[TAG_KEY]].deserialize(fields)
    if isinstance(stored, list):
        return tuple(deserialize_value(item) for item in stored)
    return stored
