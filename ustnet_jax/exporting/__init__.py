"""Exporting trained networks as `jax.export` files, which run without this package or Flax."""
