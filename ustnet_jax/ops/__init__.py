"""Operators in JAX, without Flax."""
