"""Building small GLB files from arrays, and opening written ones."""

import numpy as np

from ustnet_jax.formats import write_shape
from ustnet_jax.formats.destination import Destination
from ustnet_jax.formats.gltf import Gltf, spec
from ustnet_jax.formats.gltf.builder import Builder
from ustnet_jax.formats.source import Source


class GlbFile:
    def __init__(self):
        self.builder = Builder({"asset": {"version": "2.0"}, "scene": 0, "scenes": [{"nodes": []}]})
        self.json = self.builder.gltf

    def add_accessor(self, values, **fields):
        return self.builder.add_accessor(np.asarray(values, "<f4"), **fields)

    def create_primitive(self, vertices, indices=None, **fields):
        primitive = {"attributes": {"POSITION": self.add_accessor(vertices, has_bounds=True)}, **fields}
        if indices is not None:
            primitive["indices"] = self.builder.add_indices(np.asarray(indices))
        return primitive

    def add_node(self, *primitives, is_root=True, **fields):
        if primitives:
            fields["mesh"] = self.builder.add_entry("meshes", {"primitives": list(primitives)})
        index = self.builder.add_entry("nodes", fields)
        if is_root:
            self.json["scenes"][0]["nodes"].append(index)
        return index

    def add_shape(self, shape, **fields):
        return self.add_node(self.create_primitive(shape.vertices, shape.faces), **fields)

    def save(self, path):
        if names := spec.find_extension_names(self.json):
            self.json["extensionsUsed"] = sorted(names)
        self.builder.pack_buffers()
        path.write_bytes(self.builder.encode_file(Destination(path)))
        return path


def open_gltf(path):
    return Gltf(Source.open(path, looks=True))


def write_and_open(path, shape):
    write_shape(path, shape)
    return open_gltf(path)


def read_line_segments(document):
    """Return the (S, 2, 3) segments of all LINES primitives, in the coordinates of their nodes."""
    segments = [np.empty((0, 2, 3))]
    for _, _, primitive in document.line_primitives:
        assert primitive["mode"] == spec.LINES
        positions = document.container.read_attribute(primitive, "POSITION")
        segments.append(positions[document.container.read_indices(primitive).reshape(-1, 2)])
    return np.concatenate(segments)
