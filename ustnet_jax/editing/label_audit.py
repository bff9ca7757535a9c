"""Finding the training shapes that seem to be in the wrong domain."""

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.editing.parts import PartEditor
from ustnet_jax.editing.surface import Surface, build_welded_surface
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.training.background import iterate_until_cancelled

MAX_AUDITED_SHAPE_COUNT = 500  # of each domain
MAX_SUSPECT_PROBABILITY = 0.8  # of a shape's own domain, by the classifier. Above it, no segmenter is run.


def find_mislabeled_shapes(editor: PartEditor, dataset: Dataset, domain: str, side: int) -> list[str]:
    """Return the names of the training shapes of `domain` that `editor` assigns to its other domain.

    Args:
        editor: the part editor of `domain` and one other.
        dataset: the shapes.
        domain: the name of the domain to examine.
        side: its index in `editor`, 0 or 1.
    """
    names = []
    for row in iterate_until_cancelled(dataset.select_rows("train", domain, MAX_AUDITED_SHAPE_COUNT)):
        cloud = Surface(Shape(dataset.points[row].astype(float)))
        if editor.classifier(cloud)[side] > MAX_SUSPECT_PROBABILITY:
            continue
        surface = build_welded_surface(dataset.get_shape(row))
        if editor.has_trait(surface, editor.segmenter(surface), 1 - side):
            names.append(str(dataset.names[row]))
    return names
