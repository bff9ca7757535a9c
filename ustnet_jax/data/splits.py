"""Choosing held-out shapes by their names and geometry alone, never by directory order."""

import collections
import hashlib
import os
from collections.abc import Sequence

import numpy as np

from ustnet_jax.geometry.welding import label_connected_components


def select_held_out(
    names: Sequence[str], digests: Sequence[str], domains: Sequence[str], fraction: float
) -> np.ndarray:
    """Select about `fraction` of each domain, but never all of it.

    Shapes with the same name (counterparts) or the same geometry (copies) get the same result.

    Args:
        names: Each shape's name, whose hash gives the order of selection.
        digests: Each shape's geometry hash.
        domains: Each shape's domain.
        fraction: The target fraction.

    Returns:
        A boolean mask, (shapes,).
    """
    sizes = collections.Counter(domains)
    quota = {
        domain: min(round(fraction * domain_size), domain_size - 1) for domain, domain_size in sizes.items()
    }
    groups = collections.defaultdict(list)
    for row, group in enumerate(_label_related_shapes(names, digests)):
        groups[group].append(row)
    is_held_out = np.zeros(len(names), bool)
    for rows in sorted(groups.values(), key=lambda rows: min(_hash_name(names[row]) for row in rows)):
        counts_by_domain = collections.Counter(domains[row] for row in rows)
        if all(shape_count <= quota[domain] for domain, shape_count in counts_by_domain.items()):
            is_held_out[rows] = True
            quota |= {domain: quota[domain] - shape_count for domain, shape_count in counts_by_domain.items()}
    return is_held_out


def _hash_name(name: str) -> bytes:
    return hashlib.sha256(os.fsencode(name)).digest()


def _label_related_shapes(names: Sequence[str], digests: Sequence[str]) -> np.ndarray:
    """Label the connected components of the graph in which equal names or digests join shapes."""
    name_nodes = np.unique(names, return_inverse=True)[1]
    digest_nodes = len(names) + np.unique(digests, return_inverse=True)[1]
    return label_connected_components(np.column_stack([name_nodes, digest_nodes]), 2 * len(names))[name_nodes]
