"""Linen layers that are not particular to one model."""
