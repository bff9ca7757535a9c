"""The styles of the training shapes, which let a user name a domain instead of a reference shape."""

from typing import Any, NamedTuple

import numpy as np

from ustnet_jax.schema import RecordSchema

NEIGHBOR_COUNT = 8


class StyleBank(NamedTuple):
    """The codes of a subset of the training shapes, for k-nearest-neighbour queries."""

    contents: np.ndarray  # (shapes, content)
    styles: np.ndarray  # (shapes, style)
    domains: np.ndarray  # (shapes,) indices into the sorted domain names

    def predict_styles(self, contents: Any, domain: int) -> Any:
        """Choose a style of a domain for each content code, by k-nearest-neighbour regression.

        Args:
            contents: (batch, content) codes, as a NumPy or a JAX array.
            domain: the index of the target domain.

        Returns:
            The (batch, style) mean styles of the domain's nearest shapes, in the array type of `contents`.
        """
        xp = contents.__array_namespace__()
        is_in_domain = self.domains == domain
        distances = xp.linalg.norm(contents[:, None] - self.contents[is_in_domain], axis=2)
        neighbors = xp.argsort(distances, axis=1, stable=True)[:, :NEIGHBOR_COUNT]
        return xp.asarray(self.styles[is_in_domain])[neighbors].mean(1)

    def sample_styles(self, domain: int, style_count: int, seed: int) -> np.ndarray:
        """Return (style_count, style) random styles of `domain`. None repeats until all are used."""
        styles = self.styles[self.domains == domain]
        return styles[np.resize(np.random.default_rng(seed).permutation(len(styles)), style_count)]

    def classify_style(self, style: np.ndarray) -> int:
        """Return the index of the domain whose k nearest styles are closest to `style` on average."""
        distances = np.linalg.norm(self.styles - style, axis=1)
        mean_distances = [
            np.sort(distances[self.domains == domain])[:NEIGHBOR_COUNT].mean()
            for domain in np.unique(self.domains)
        ]
        return int(np.argmin(mean_distances))


STYLE_BANK_SCHEMA = RecordSchema(
    StyleBank, {"contents": "contents", "styles": "styles", "domains": "domains"}
)
