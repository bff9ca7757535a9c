"""The mesh auto-encoders' networks."""
