"""Auto-encoders of registered meshes, and their robustness to remeshing (Pierson et al., 2022)."""
