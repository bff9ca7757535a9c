"""Rendering meshes and clouds to pictures, and laying pictures out as figures."""
