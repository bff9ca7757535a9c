import graphlib

import grimp


def test_import_graph_has_no_cycles():
    """Imports inside functions count too. The package's own `__init__` only names what is public."""
    graph = grimp.build_graph("ustnet_jax", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) - {"ustnet_jax"} for name in graph.modules}
    assert "ustnet_jax.errors" in imports["ustnet_jax.main"]
    graphlib.TopologicalSorter(imports).prepare()  # Raises CycleError, with the cycle.
