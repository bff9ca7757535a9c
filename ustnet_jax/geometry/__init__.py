"""Meshes and point clouds in NumPy: sampling, frames, clipping, patching and decimation."""
