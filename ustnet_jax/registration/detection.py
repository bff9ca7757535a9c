"""Detecting the template in a scan of unknown pose and units.

A *scale* is the length of the shape model's unit in the scan's units. The constants are in the model's units,
in which the template's area is about 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from ustnet_jax.geometry.shape import Shape
from ustnet_jax.registration.samples import MAX_SAMPLES, ScanSamples, crop_scan
from ustnet_jax.registration.votes import PoseEstimate, TrainedLocator, Votes, estimate_pose

MAX_CHUNK_AREA = 7.0
MAX_SCAN_AREA = 50.0
# Hypotheses for the square root of the scan's area, including its clutter.
TYPICAL_SQRT_AREA = 1.3
SEARCHED_SQRT_AREAS = np.geomspace(0.5, 3.3, 7)
MIN_INLIER_AREA = 0.03
MAX_SAME_SCALE_RATIO = 1.22
# Samples this near to a landmark vote. The descriptors also see the samples within the context radius.
VOTING_RADIUS = 0.3
CONTEXT_RADIUS = 0.5
# Fractions of the samples within `VOTING_RADIUS`, below which the vote or the sampling is repeated.
REVOTE_FRACTION = 0.7
RESAMPLE_FRACTION = 0.5


class Detection(NamedTuple):
    """A hypothesis for the template's pose in a scan."""

    estimate: PoseEstimate
    votes: Votes
    samples: ScanSamples  # of the whole scan, or of the region around the template


def iterate_detections(
    locator: TrainedLocator, scan: Shape, samples: ScanSamples, training_scale: float
) -> Iterator[Detection]:
    """Yield up to one detection for each of three hypotheses about the scan's units, the most likely first.

    They are the training data's units times the most plausible power of ten, the training data's own units,
    and any other units, which need a search over scales.

    Args:
        locator: the trained locator.
        scan: a mesh or a cloud.
        samples: its samples.
        training_scale: the shape model's unit, in the training data's units.
    """
    sqrt_area = np.sqrt(samples.areas.sum())
    decimal_exponent = np.round(np.log10(sqrt_area / training_scale / TYPICAL_SQRT_AREA))
    decimal_scale = training_scale * 10.0**decimal_exponent
    scale_groups = [[decimal_scale]]
    if decimal_scale > training_scale and (sqrt_area / training_scale) ** 2 < MAX_SCAN_AREA:
        scale_groups.append([training_scale])
    scale_groups.append(list(sqrt_area / SEARCHED_SQRT_AREAS))

    for scales in scale_groups:
        candidates = [
            (scale, detection) for scale in scales for detection in _detect_in_chunks(locator, samples, scale)
        ]
        if not candidates:
            continue
        scale, detection = max(candidates, key=lambda candidate: candidate[1].estimate.inlier_area)
        if detection.estimate.inlier_area < MIN_INLIER_AREA:
            continue
        detection = _refine_detection(locator, scan, detection, scale)
        if len(scales) == 1 and _is_same_scale(float(detection.estimate.pose.scale), scale):
            detection = _replace_scale(detection, scale, locator.landmarks)  # Known units are more exact.
        yield detection


def _is_same_scale(first: float, second: float) -> bool:
    return bool(abs(np.log(first / second)) < np.log(MAX_SAME_SCALE_RATIO))


def _replace_scale(detection: Detection, scale: float, landmarks: np.ndarray) -> Detection:
    """Rescale the detection's pose about the centroid of the posed `landmarks`."""
    pose = detection.estimate.pose
    centroid = pose.apply(landmarks).mean(0)
    translation = centroid + (pose.translation - centroid) * scale / pose.scale
    pose = pose._replace(scale=np.array(scale), translation=translation)
    return detection._replace(estimate=detection.estimate._replace(pose=pose))


def _detect_in_chunks(locator: TrainedLocator, samples: ScanSamples, scale: float) -> Iterator[Detection]:
    """Yield a detection for each spatial chunk. A large scan is split, to keep the votes dense enough."""
    cumulative_areas = samples.areas.cumsum()
    total_area = cumulative_areas[-1]
    chunk_count = int(np.ceil(total_area / scale**2 / MAX_CHUNK_AREA))
    split_indices = np.searchsorted(cumulative_areas, np.arange(1, chunk_count) / chunk_count * total_area)
    for indices in np.split(np.arange(len(cumulative_areas)), split_indices):
        if not len(indices):
            continue
        chunk = samples.select(indices)
        box_min = chunk.points.min(0) - CONTEXT_RADIUS * scale
        box_max = chunk.points.max(0) + CONTEXT_RADIUS * scale
        context = samples.select(((samples.points >= box_min) & (samples.points <= box_max)).all(1))
        votes = locator.compute_votes(context, chunk, scale)
        yield Detection(estimate_pose(votes, scale), votes, samples)


def _refine_detection(locator: TrainedLocator, scan: Shape, detection: Detection, scale: float) -> Detection:
    """Vote again around the template if many samples are far from it, or the assumed `scale` was wrong."""
    pose = detection.estimate.pose
    estimated_scale = float(pose.scale)
    samples = detection.samples
    distances, _ = KDTree(locator.landmarks).query(
        pose.apply_inverse(samples.points), distance_upper_bound=CONTEXT_RADIUS
    )
    is_near = distances < VOTING_RADIUS
    if not is_near.any() or (is_near.mean() > REVOTE_FRACTION and _is_same_scale(estimated_scale, scale)):
        return detection
    context = samples.select(distances < CONTEXT_RADIUS)
    votes = locator.compute_votes(context, samples.select(is_near), estimated_scale)

    can_sample_more_densely = scan.is_mesh or len(scan.vertices) > 1.5 * MAX_SAMPLES
    if is_near.mean() < RESAMPLE_FRACTION and can_sample_more_densely:
        box_min = locator.landmarks.min(0) - VOTING_RADIUS
        box_max = locator.landmarks.max(0) + VOTING_RADIUS
        samples = ScanSamples.from_shape(crop_scan(scan, pose, box_min, box_max))
    return Detection(estimate_pose(votes, estimated_scale), votes, samples)
