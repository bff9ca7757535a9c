"""How well each code predicts the domain: Figure 6, with the accuracy of a linear probe."""

import numpy as np
from matplotlib.figure import Figure
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.metrics import recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.rendering.figures import build_scatter_figure
from ustnet_jax.translation.codec import Codec

SHAPES_PER_DOMAIN = 300
MAX_PERPLEXITY = 30


def analyze_latents(codec: Codec, dataset: Dataset) -> tuple[dict[str, float], Figure]:
    """Fit logistic-regression probes on the training codes, and embed the test codes with t-SNE.

    Returns:
        The balanced test accuracy in percent for "content", "style", "fused" and "chance", and the figure.
    """
    training_codes, training_labels = _encode_split(codec, dataset, "train")
    test_codes, test_labels = _encode_split(codec, dataset, "test")
    accuracies = {}
    embeddings = {}
    for name, codes in test_codes.items():
        probe = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=1000))
        predictions = probe.fit(training_codes[name], training_labels).predict(codes)
        accuracies[name] = 100 * recall_score(
            test_labels, predictions, labels=np.unique(test_labels), average="macro"
        )
        title = f"{name} code (a linear probe reads {accuracies[name]:.0f}%)"
        embeddings[title] = _compute_tsne(codes)
    chance_accuracy = {"chance": 100 / len(dataset.domain_names)}
    return accuracies | chance_accuracy, build_scatter_figure(embeddings, test_labels, dataset.domain_names)


def _compute_tsne(codes: np.ndarray) -> np.ndarray:
    if len(codes) < 2:
        return np.zeros((len(codes), 2))
    return TSNE(
        perplexity=min(MAX_PERPLEXITY, (len(codes) - 1) / 3), init="random", random_state=0
    ).fit_transform(codes)


def _encode_split(codec: Codec, dataset: Dataset, split: str) -> tuple[dict[str, np.ndarray], np.ndarray]:
    rows, labels = dataset.select_labeled_rows(split, SHAPES_PER_DOMAIN)
    codes = codec.encode(dataset.points[rows])
    return codes._asdict() | {"fused": codec.fuse(codes)}, labels
