"""Looking at a model's results in 3D: in a browser through viser, or in a notebook through plotly."""
