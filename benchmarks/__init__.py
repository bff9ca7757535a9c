"""Benchmarks of this package ("ours") against other implementations ("peers"), on the same inputs.

The entry point is `python -m benchmarks.run --help`.
"""
