"""Datasets: the .npz schema, building one from files, and generated shapes."""
