"""A run's `Category`: occupancy grids of its training shapes, for estimating poses and membership."""

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.geometry.pose.category import MAX_EXAMPLE_COUNT, Category
from ustnet_jax.training.run_directory import Run

CATEGORY_FILE = "orientation.npz"


def build_category(dataset: Dataset) -> Category:
    """Build the category from up to the same number of training shapes of each domain."""
    shapes_per_domain = max(1, MAX_EXAMPLE_COUNT // len(dataset.domain_names))
    rows, _ = dataset.select_labeled_rows("train", shapes_per_domain)
    return Category.from_clouds(dataset.points[rows])


def load_category(run: Run) -> Category | None:
    """Return the run's stored category, or else one built from its dataset, or None if it has neither."""
    path = run.directory / CATEGORY_FILE
    if path.exists():
        return Category.load(path)
    if (run.directory / "data.npz").exists():
        return build_category(run.load_dataset())
    return None
