"""Finding the object in a file, and which way it stands, from examples of its category."""
