"""USTNet on registered meshes: spiral networks, and translations in the template's topology."""
