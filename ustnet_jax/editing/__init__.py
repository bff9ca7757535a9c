"""Changing one trait of the user's own shape. Lengths here are in the frame where a diagonal is 2."""
