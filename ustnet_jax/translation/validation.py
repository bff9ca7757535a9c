"""The validation of a translator at each checkpoint."""

import numpy as np

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.training.task import ValidationResult
from ustnet_jax.translation.codec import Codec
from ustnet_jax.translation.figures import draw_comparison_figure
from ustnet_jax.translation.refinement import CodeRefiner
from ustnet_jax.translation.styles import STYLE_BANK_SCHEMA, StyleBank

STYLES_PER_DOMAIN = 256
VALIDATION_SHAPES_PER_DOMAIN = 32


def validate_translator(codec: Codec, dataset: Dataset) -> ValidationResult:
    """Encode the training shapes and reconstruct the validation shapes.

    Returns:
        The mean reconstruction error, a comparison figure, and a summary for inference, which holds the style
        bank, each validation shape's error and the codec's constants.
    """
    rows, labels = dataset.select_labeled_rows("train", STYLES_PER_DOMAIN)
    bank = StyleBank(*codec.encode(dataset.points[rows]), labels)
    clouds_by_domain = dataset.select_example_clouds("validation", VALIDATION_SHAPES_PER_DOMAIN)
    clouds = np.concatenate(list(clouds_by_domain.values()))
    errors = codec.compute_errors(clouds, codec.decode(codec.encode(clouds)))
    return ValidationResult(
        scores={"validation_error": float(errors.mean())},
        summary=STYLE_BANK_SCHEMA.serialize(bank)
        | {"validation_errors": errors}
        | codec.serialize_constants(),
        figure=draw_comparison_figure(CodeRefiner(codec, bank, step_count=0, emphasis=0), clouds_by_domain),
    )
