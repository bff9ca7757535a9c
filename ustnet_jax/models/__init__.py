"""Every Flax module, and the layers that they are built from."""
