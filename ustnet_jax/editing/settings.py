"""The editor's tuned numbers. A run stores those that it was learned with."""

from typing import NamedTuple

from ml_collections import ConfigDict


class Settings(NamedTuple):
    seed: int = 0  # of the segmenter's weights, batches and augmentation, the grafts and the classifier
    # Finding the parts
    example_count: int = 120  # shapes of each domain
    neighbor_count: int = 8  # nearest shapes with which each shape is compared
    alignment_stiffness: float = 0.1  # of the warps that align shapes
    # The segmenter
    segmenter_width: int = 96
    segmenter_steps: int = 1200
    learning_rate: float = 6e-3
    steps_per_graft: int = 15  # A graft is a synthetic shape with exact labels.
    # Removal
    # The fields of each `CutThresholds`, in the order in which they are tried.
    cut_thresholds: tuple[tuple[float, float, float], ...] = (
        (0.35, 0.7, 0.1),
        (0.35, 0.98, 0.05),
        (0.15, 0.7, 0.1),
        (0.65, 0.98, 0.02),
        (0.06, 0.85, 0.05),
    )
    cutting_cost: float = 1.2  # per sample on a cut
    severing_cost: float = 25.0  # per body sample on a cut that passes through the body
    min_cut_gain_fraction: float = 0.007  # of a cut, as a share of the part's evidence
    max_overrun_distance: float = 0.35  # A component that extends further from the part is cut.
    min_component_fraction: float = 0.03  # A smaller loose cluster is removed with the part.
    max_strut_length: float = 0.3
    strut_radius: float = 0.016
    # Adding
    max_donor_count: int = 40  # kept for each part
    max_donor_face_count: int = 20_000  # of a donor's part
    trial_host_count: int = 8  # on which each is tried
    fitted_donor_count: int = 14  # donors that are fitted to one shape
    max_clearance: float = 0.06  # Distances from a part to the body are compared up to this.
    max_joint_gap: float = 1.3  # in units of `Surface.contact_distance`
    anchor_weight: float = 0.01  # of a member's box against its joints
    distortion_cost: float = 0.5
    dissimilarity_cost: float = 2.0
    style_cost: float = 0.8
    cap_cost: float = 0.7  # of a donor's capped share
    outlier_cost: float = 0.7  # of a part with atypical size, area or joint count
    weak_trait_cost: float = 0.3  # of a part whose grafts get a low classifier logit
    # Checks
    max_fit_error: float = 1.0
    floor_height_fraction: float = 0.06  # Samples below this fraction of the height are on the floor.
    min_target_probability: float = 0.3  # by the occupancy classifier
    max_part_remaining_fraction: float = 0.3
    max_body_removed_fraction: float = 0.25
    min_success_fraction: float = 0.25  # of trial edits, or the domains are not edited by parts
    # Deformation
    max_warp_residual_fraction: float = 0.7  # of the distance between the domains
    min_bend_gain_fraction: float = 0.2  # With less gain over a stretch, no bends are used.
    max_anisotropy: float = 4.0  # the ratio of the warp Jacobian's extreme singular values
    max_distorted_fraction: float = 0.35


def build_editor_settings(config: ConfigDict) -> Settings:
    """Return the editor's settings for a translation run with this `config`."""
    return Settings(seed=config.seed, segmenter_steps=config.editor_steps)
