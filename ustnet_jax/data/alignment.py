"""Bringing the sampled shapes of each domain into a common orientation, and reporting every change."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from ustnet_jax.data.samples import Sample
from ustnet_jax.errors import print_message
from ustnet_jax.geometry.frames import build_upright_rotation, format_direction
from ustnet_jax.geometry.pose.category import AXIS_ROTATIONS, Category, compute_descriptor
from ustnet_jax.geometry.pose.outliers import (
    MIN_SHAPE_COUNT,
    RotationEstimate,
    describe_rotation,
    estimate_rotations,
    find_normalized_shapes,
    find_rotation_between,
    select_outliers,
)

# A benchmark's few misoriented shapes are part of it. More than this fraction means that sources were mixed.
MAX_BENCHMARK_ROTATED_FRACTION = 0.02
BENCHMARK_SUBSET_SIZE = 256
# A domain with this fraction of its files in another domain's orientation is mixed, not rotated as a trait.
MIN_MIXED_FRACTION = 0.1

# Reads a sample's file again and searches it for the category's object. None means no correction.
Resampler = Callable[[Sample, Category], tuple[Sample, str] | None]


def align_samples(samples: list[Sample], up: str, resample: Resampler) -> list[Sample]:
    """Rotate and crop the samples that disagree with their domain, and print a line for each.

    Domains are aligned separately, because orientation may be the trait to learn. Shapes that were
    normalised before they were saved are never cropped, and are only rotated by multiples of 90 degrees.

    Args:
        samples: The samples of all domains.
        up: The up axis that the files are expected to have.
        resample: The search for floors, second objects and oblique headings.

    Returns:
        The samples, in the same order.
    """
    aligned_samples = list(samples)
    categories = {}
    # The matrix products are small, so further BLAS threads would only spin.
    with threadpool_limits(1, "blas"):
        domains = _describe_domains(samples)
        estimates = _estimate_domain_turns({name: domain.descriptors for name, domain in domains.items()})
        for name, domain in domains.items():
            members = [samples[index] for index in domain.indices]
            results = _align_domain(members, domain, estimates[name], resample)
            for index, result in zip(domain.indices, results, strict=True):
                aligned_samples[index] = result
            categories[name] = estimates[name].build_category()
        _warn_about_rotated_domains(categories, up)
    return aligned_samples


class _Domain(NamedTuple):
    """The S shapes of one domain that need to be checked."""

    indices: np.ndarray  # (S,), into all samples
    descriptors: np.ndarray  # (S, features)
    is_normalized: np.ndarray  # (S,)
    has_test_split: bool


def _describe_domains(samples: list[Sample]) -> dict[str, _Domain]:
    names = np.array([sample.source.domain for sample in samples])
    indices_by_name = {name: np.flatnonzero(names == name) for name in np.unique(names).tolist()}
    return {
        name: _describe_domain(samples, indices)
        for name, indices in indices_by_name.items()
        if len(indices) >= MIN_SHAPE_COUNT
    }


def _describe_domain(samples: list[Sample], indices: np.ndarray) -> _Domain:
    """Describe the samples at `indices`; or only a random subset, if that shows a consistent benchmark."""
    members = [samples[index] for index in indices]
    clouds = [sample.points for sample in members]
    is_normalized = find_normalized_shapes(clouds, [sample.frame for sample in members])
    has_test_split = any(sample.source.split == "test" for sample in members)
    if has_test_split and is_normalized.all() and len(members) > BENCHMARK_SUBSET_SIZE:
        subset = np.random.default_rng(0).permutation(len(members))[:BENCHMARK_SUBSET_SIZE]
        descriptors = np.stack([compute_descriptor(clouds[index]) for index in subset])
        if not estimate_rotations(descriptors).rotation_indices.any():
            return _Domain(indices[subset], descriptors, is_normalized[subset], has_test_split)
    return _Domain(
        indices, np.stack([compute_descriptor(cloud) for cloud in clouds]), is_normalized, has_test_split
    )


def _estimate_domain_turns(descriptors: dict[str, np.ndarray]) -> dict[str, RotationEstimate]:
    """Align each domain to its majority or, if it is mixed, to the most consistent domain."""
    estimates = {domain: estimate_rotations(values) for domain, values in descriptors.items()}
    if not estimates:
        return estimates
    anchor_domain = min(estimates, key=lambda domain: np.mean(estimates[domain].rotation_indices != 0))
    anchor = estimates[anchor_domain].build_category()
    for domain, estimate in estimates.items():
        if (
            estimate.rotation_indices.any()
            and find_rotation_between(anchor, estimate.build_category()) is not None
        ):
            alternative = estimate_rotations(descriptors[domain], anchor)
            if np.mean(alternative.rotation_indices == 0) >= MIN_MIXED_FRACTION:
                estimates[domain] = alternative
    return estimates


def _align_domain(
    samples: list[Sample], domain: _Domain, estimate: RotationEstimate, resample: Resampler
) -> list[Sample]:
    rotated_fraction = np.mean(estimate.rotation_indices != 0)
    is_benchmark = domain.has_test_split and rotated_fraction < MAX_BENCHMARK_ROTATED_FRACTION
    is_frozen = domain.is_normalized & is_benchmark

    results = list(samples)
    corrections = {}
    for index in np.flatnonzero(estimate.rotation_indices).tolist():
        aligned_samples = samples[index].rotate_axes(AXIS_ROTATIONS[estimate.rotation_indices[index]])
        description = describe_rotation(aligned_samples.frame.rotation)
        if is_frozen[index]:
            print_message(
                f"warning: benchmark shape {aligned_samples.source} is unchanged, "
                f"but it seems that {description}"
            )
        else:
            results[index] = aligned_samples
            corrections[index] = description

    is_ambiguous = estimate.is_ambiguous & ~is_frozen
    outlier_indices = select_outliers([sample.points for sample in results], estimate, ~domain.is_normalized)
    category = estimate.build_category(outlier_indices)
    for index in outlier_indices:
        if resampled_result := resample(results[index], category):
            results[index], corrections[index] = resampled_result
            is_ambiguous[index] = False

    for index, description in sorted(corrections.items()):
        print_message(f"realigned {samples[index].source}: {description}")
    for index in np.flatnonzero(is_ambiguous):
        assumed_up = format_direction(results[index].frame.up)
        print_message(
            f"warning: the up axis of {samples[index].source} is ambiguous; {assumed_up} is assumed"
        )
    return results


def _warn_about_rotated_domains(categories: dict[str, Category], up: str) -> None:
    for first, second in itertools.pairwise(categories):
        rotation = find_rotation_between(categories[first], categories[second])
        if rotation is not None:
            up_name, front_name = map(format_direction, rotation[1:] @ build_upright_rotation(up))
            print_message(
                f"warning: relative to {first}, the shapes of {second} seem to have {up_name} up and to face "
                f"{front_name}; unless that is the trait to learn, rotate them"
            )
