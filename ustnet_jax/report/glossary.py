"""What each score, method and curve means, for someone who has not read the papers."""

from typing import Any, NamedTuple


class Column(NamedTuple):
    """A score's short heading and its definition."""

    heading: str
    meaning: str


COLUMNS = {
    "accuracy": Column(
        "accuracy",
        "% of results that a separately trained classifier puts in the target domain (reconstruct: in the "
        "source domain; sampling floor: of real test shapes). Higher is better.",
    ),
    "input_to_output": Column(
        "in>out",
        "From the input's points to the output's: how much was lost or moved. When a part is added it "
        "should stay low, and is the paper's one-sided distance.",
    ),
    "output_to_input": Column(
        "out>in",
        "From the output's points to the input's: how much is new or moved. When a part is removed it "
        "should stay low, and is the paper's one-sided distance.",
    ),
    "reconstruction_to_output": Column("rec>out", "As in>out, with the reconstruction in the input's place."),
    "output_to_reconstruction": Column("out>rec", "As out>in, with the reconstruction in the input's place."),
    "truth": Column(
        "truth", "Between the output and the true counterpart, both ways averaged. Lower is better."
    ),
    "style_transfer_score": Column(
        "STS",
        "3DSNet's Style Transfer Score, on our classifier's features: the move away from the input and "
        "towards the reference. Higher is more.",
    ),
}

TRANSLATIONS = {
    "edit --to": "The input itself, edited towards the domain",
    "edit --like": "The input itself, edited like a random reference",
    "raw --to": "The network's own output, for the domain",
    "raw --like": "The network's own output, like a random reference",
    "reconstruct": "The network's copy of the input, with no change asked for",
}
TRANSLATION_BASELINES = {
    "do nothing": "The input, untouched",
    "copy the reference": "A random shape of the target domain",
    "mean difference": "The input, plus the difference between the domains' average shapes",
    "sampling floor": "The best that can be measured: a second sample of the same surface",
}
AUTOENCODER_BASELINES = {
    "mean": "Always answers the average training shape, or for scans the template",
    "pca": "The best linear model with a code as long. It needs the template's vertex order",
}

CURVES = {
    "loss": "What training lowers, on training shapes.",
    "validation_error": "Reconstruction error on shapes kept out of training, in % of the diagonal.",
    "validation_distance": "From shapes kept out of training to their reconstructions, in the data's units.",
    "validation_vertex_l1": "A coordinate's mean error on shapes kept out of training, in the data's units.",
    "validation_standardized_l1": "The same error over the spread of each coordinate in training.",
    "reconstruction": "How far a shape is from its reconstruction.",
    "strays": "How far the reconstruction's points lie off the shape.",
    "retention": "How far a translation moves the parts that should stay.",
    "latent_consistency": "How far a translation's codes are from those that were asked for.",
    "confusion": "Least when the content code hides the domain: 0.69 for two domains.",
    "discriminator": "The error of the network that guesses the domain from the content code. High is good.",
    "fusion_kl": "How far the styles' effects are from a standard Gaussian.",
    "content_kl": "How far the content codes are from a standard Gaussian.",
    "decorrelation": "How much the content code's numbers repeat each other.",
    "style_domain": "How badly the style code names the domain.",
    "gradient_norm": "The size of the gradient. Spikes show unsteady training.",
    "step_seconds": "The wall time of a step, without compilation.",
}


def list_scored_columns(evaluation: dict[str, Any]) -> list[str]:
    """Return the keys of `COLUMNS` for which some row of a translator's `evaluation` has a value."""
    rows = evaluation["mean"].values()
    return [column for column in COLUMNS if any(row.get(column) is not None for row in rows)]


def describe_sample(direction: dict[str, Any]) -> str:
    """Return how many test shapes were scored for `direction`, such as `a sample of 2 of 9 test shapes`."""
    scored_count = direction["shapes"]
    total_count = direction["test_shapes"]
    return (
        f"{scored_count} test shapes"
        if scored_count == total_count
        else f"a sample of {scored_count} of {total_count:,} test shapes"
    )
