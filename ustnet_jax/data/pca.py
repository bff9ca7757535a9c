"""Principal component analysis (PCA) of registered meshes."""

import numpy as np

from ustnet_jax.data.dataset import select_evenly_spaced_indices

MAX_SAMPLES = 2048
# An eigenvalue below this fraction of the largest one is rounding error.
MIN_RELATIVE_EIGENVALUE = 1e-10


def compute_principal_components(offsets: np.ndarray, max_count: int) -> np.ndarray:
    """Compute principal components from the samples' Gram matrix (the method of snapshots).

    Args:
        offsets: (samples, ...), the samples minus their mean. At most `MAX_SAMPLES` are used.
        max_count: the maximum number of components.

    Returns:
        (components, ...) float32 orthogonal directions, in order of decreasing variance. The norm of each is
        the standard deviation of `offsets` along it. There are fewer than `max_count` if the rank is lower.
    """
    samples = offsets[select_evenly_spaced_indices(len(offsets), MAX_SAMPLES)]
    samples = samples.reshape(len(samples), -1).astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(samples @ samples.T)
    rank = max(1, (eigenvalues > MIN_RELATIVE_EIGENVALUE * eigenvalues[-1]).sum())
    leading_eigenvectors = eigenvectors[:, ::-1][:, : min(max_count, rank)]
    # An eigenvector's sign is arbitrary, and a run that resumes on another machine needs the same one.
    largest_entries = leading_eigenvectors[
        np.abs(leading_eigenvectors).argmax(0), np.arange(leading_eigenvectors.shape[1])
    ]
    leading_eigenvectors = leading_eigenvectors * np.sign(largest_entries)
    components = leading_eigenvectors.T @ samples / np.sqrt(len(samples))
    return components.reshape(-1, *offsets.shape[1:]).astype(np.float32)
