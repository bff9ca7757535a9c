"""Chairs and tables of every kind. They stand on the same bases, but are not paired."""

from ustnet_jax.data.generated import chairs, tables
from ustnet_jax.geometry.shape import Shape


def generate_furniture(seed: int, domain: str) -> Shape:
    """Generate the shape of `seed`, in the domain "chair" or "table"."""
    if domain == "chair":
        return chairs.generate_chair(seed, ("armchair", "armless")[seed % 2])
    return tables.generate_table(seed, ("short", "tall")[seed % 2])
