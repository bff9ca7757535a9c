"""Reading OBJ, OFF, PLY and STL files that simple reference encoders produce."""

import io
import struct

import numpy as np
import pytest
from PIL import Image

from ustnet_jax.errors import UserError
from ustnet_jax.formats import read_shape

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
TEXTURED = "mtllib a.mtl\n" + TRIANGLE + "vt 0 0\nvt 1 0\nvt 0 1\nusemtl Material #25\nf 1/1 2/2 3/3\n"


@pytest.fixture
def write_and_read(tmp_path):
    def write_and_read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_shape(tmp_path / name, **options)

    return write_and_read


def create_random_polygons(rng):
    """Star-shaped polygons, mostly concave, each in its own plane; and the sum of their areas."""
    vertices = []
    polygons = []
    area = 0
    for corner_count in rng.integers(3, 12, rng.integers(1, 8)):
        angles = (np.arange(corner_count) + rng.uniform(0, 0.4, corner_count)) * 2 * np.pi / corner_count
        x, y = rng.uniform(0.1, 1, corner_count) * [np.cos(angles), np.sin(angles)]
        area += (x @ np.roll(y, -1) - y @ np.roll(x, -1)) / 2
        plane = np.linalg.qr(rng.normal(size=(3, 2)))[0]
        polygons.append(list(range(len(vertices), len(vertices) + corner_count)))
        vertices += (np.column_stack([x, y]) @ plane.T + rng.normal(size=3)).tolist()
    return vertices, polygons, area


def join_values(values):
    return " ".join(map(str, values))


def encode_obj(rng, vertices, polygons):
    lines = ["# exported from C:\\models\\", "vt 0 0", "vn 0 0 1"]
    for polygon in polygons:
        lines += [f"v {join_values(vertices[i])}" for i in polygon] + ["", "g part"]
        form = rng.choice(["{}", "{}/1", "{}//1", "{}/1/1"])
        base = rng.choice([1, -polygon[-1] - 1])
        lines.append(" f\t" + rng.choice([" ", " \\\n"]).join(form.format(i + base) for i in polygon))
    return "\n".join(lines)


def encode_off(rng, vertices, polygons):
    faces = [
        join_values([len(p), *p]) + rng.choice(["", " 255 0 0", " 0.5 0.5 0.5 1 # grey"]) for p in polygons
    ]
    return "\n".join([f"OFF\n{len(vertices)} {len(polygons)} 0", *map(join_values, vertices), *faces])


def encode_ply(rng, vertices, polygons):
    form, order = [("ascii", ""), ("binary_little_endian", "<"), ("binary_big_endian", ">")][rng.integers(3)]
    length, code = [("uchar", "B"), ("int", "i"), ("ushort", "H")][rng.integers(3)]
    header = (
        f"ply\nformat {form} 1.0\ncomment before end_header\nelement camera 1\nproperty short lens\n"
        f"element vertex {len(vertices)}\nproperty double z\nproperty uchar flag\nproperty double x\n"
        f"property float64 y\nelement face {len(polygons)}\nproperty short group\n"
        f"property list {length} int vertex_indices\nproperty list uchar float texcoord\n"
        "property float quality\nelement edge 0\nproperty int a\nend_header\n"
    )
    records = [("h", [35])] + [("dBdd", [z, 10, x, y]) for x, y, z in vertices]
    for p in polygons:
        uvs = [0.5] * 2 * len(p)
        records.append((f"h{code}{len(p)}iB{len(uvs)}ff", [7, len(p), *p, len(uvs), *uvs, 0.25]))
    if form == "ascii":
        return header + "\n".join(join_values(values) for _, values in records)
    return header.encode() + b"".join(struct.pack(order + codes, *values) for codes, values in records)


@pytest.mark.parametrize("seed", range(25))
@pytest.mark.parametrize(
    ("name", "encode"), [("a.obj", encode_obj), ("a.off", encode_off), ("a.ply", encode_ply)]
)
def test_random_polygons_keep_their_vertices_area_and_winding(write_and_read, name, encode, seed):
    rng = np.random.default_rng(seed)
    vertices, polygons, area = create_random_polygons(rng)
    content = encode(rng, vertices, polygons)
    if isinstance(content, str):
        content = content.replace("\n", rng.choice(["\n", "\r\n", "\r"]))
        content = content.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    shape = write_and_read(name, content)
    assert shape.vertices.tolist() == vertices
    assert len(shape.faces) == sum(len(polygon) - 2 for polygon in polygons)
    a, b, c = shape.vertices[shape.faces].transpose(1, 0, 2)
    normals = np.cross(b - a, c - a)
    assert np.linalg.norm(normals, axis=1).sum() / 2 == pytest.approx(area)
    rings = [shape.vertices[polygon] for polygon in polygons]
    np.testing.assert_allclose(normals.sum(0), sum(np.cross(r, np.roll(r, -1, 0)).sum(0) for r in rings))


def test_convex_polygon_becomes_fan_regardless_of_diagonal_length(write_and_read):
    shape = write_and_read("a.obj", "v 0 0 0\nv 1 0 0.2\nv 5 5 0\nv 0 1 0.2\nf 1 2 3 4\n")
    assert shape.faces.tolist() == [[0, 1, 2], [0, 2, 3]]


def test_obj_decimal_commas_are_parsed(write_and_read):
    assert write_and_read("a.obj", "v 0,5 0 0\nv 1 0 0\nv 0 1,25 0\nf 1 2 3").vertices.sum() == 2.75


@pytest.mark.parametrize("seed", range(10))
def test_text_and_binary_stl_agree(write_and_read, seed):
    corners = np.random.default_rng(seed).normal(size=(seed + 1, 3, 3)).astype("<f4")
    facets = ("".join(f"  vertex {join_values(v)}\n" for v in facet) for facet in corners.tolist())
    text = "".join(f"facet normal nan nan nan\nouter loop\n{f}endloop\nendfacet\n" for f in facets)
    text = f"solid vertex 1 2 3\n{text}endsolid"
    binary = b"solid\n".ljust(80) + struct.pack("<I", len(corners))
    binary += b"".join(bytes(12) + facet.tobytes() + bytes(2) for facet in corners)
    for content in (text, text.upper(), binary):
        np.testing.assert_array_equal(write_and_read("a.stl", content).vertices, corners.reshape(-1, 3))


PLY = "ply\nformat ascii 1.0\nelement vertex 3\nproperty float x\nproperty float y\nproperty float z\n"
PLY_FACE = "element face 1\nproperty list uchar int vertex_indices\n"
CORNERS = "0 0 0\n1 0 0\n0 1 0\n"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.obj", TRIANGLE + "v 1 2 oops\n", "line 4 .* where a number belongs"),
        ("a.obj", TRIANGLE + "v 1 2\nf 1 2 3\n", "line 4 .* fewer than 3"),
        ("a.obj", TRIANGLE + "f 1 2 3\n1 2 3\n", "line 5 .* no keyword"),
        ("a.obj", TRIANGLE + "f 1 2 - 3\n", "line 4 "),
        ("a.obj", TRIANGLE + "f -1 -2 -4\n", "index outside"),
        ("a.obj", TRIANGLE + "f 1 2 2.5\n", "whole number"),
        ("a.obj", TRIANGLE + "f 1/1/1 2/2/2 3/", "cut short"),
        ("a.obj", TRIANGLE + "cstype bspline\nsurf 0 1 0 1 1 2 3\n", "NURBS"),
        ("a.off", "OFF\n3 0 0\n" + CORNERS + "3 0 1 2\n", "line 6 .* beyond"),
        ("a.off", "OFF\n3 1 0\n" + CORNERS + "4 0 1 2\n", "that many"),
        ("a.off", "OFF\n4 0 0\n" + CORNERS + "3 0 1 2\n", "differs in length"),
        ("a.obj", TRIANGLE.encode("utf-16-le"), "save it as UTF-8"),
        ("a.off", "4OFF\n3 0 0\n" + CORNERS, "not the header"),
        ("a.ply", PLY + PLY_FACE + "end_header\n" + CORNERS + "3 0 1\n", "does not match"),
        ("a.ply", PLY + PLY_FACE.replace("face", "tristrips") + f"end_header\n{CORNERS}2 0 1", "no triangle"),
        ("a.obj", "0.5 1e-3 -2\n" + TRIANGLE + "f 1 2 3\n", "line 1 .* no keyword"),
        ("a.ply", PLY.replace("ascii", "binary_big_endian") + "end_header\n" + "x" * 48, "12 bytes follow"),
        ("a.ply", PLY, "end_header"),
        ("a.stl", "solid\nfacet normal 0 0 1\nvertex 0 0 0\nendfacet\nendsolid\n", "three vertices"),
        ("a.stl", bytes(84) + b"x" * 60, "do not match"),
    ],
)
def test_invalid_mesh_file_is_rejected(write_and_read, name, content, cause):
    with pytest.raises(UserError, match=cause):
        write_and_read(name, content)


def test_obj_uvs_are_read_per_corner(write_and_read):
    text = TRIANGLE + "vt 0.25 0.5\nvt 1 0 0\nvn 0 0 1\nf 1/2/1 2/-2/1 3/2\nf 1//1 2//1 3//1\n"
    assert write_and_read("a.obj", text).uvs.tolist() == [[[1, 0], [0.25, 0.5], [1, 0]], [[0, 0]] * 3]


def encode_image(form):
    file = io.BytesIO()
    Image.new("RGB", (2, 2), "red").save(file, form)
    return file.getvalue()


@pytest.mark.parametrize(
    ("reference", "name", "form"),
    [
        ("-s 1 1 1 -clamp on maps\\old oak.png", "maps/old oak.png", "PNG"),
        ("C:\\Users\\me\\oak.jpg", "oak.jpg", "JPEG"),
        ("oak.tga", "oak.tga", "TGA"),
    ],
)
def test_obj_texture_is_found(write_and_read, tmp_path, reference, name, form):
    (tmp_path / "maps").mkdir()
    (tmp_path / name).write_bytes(encode_image(form))
    (tmp_path / "a.mtl").write_text(f"newmtl Material #25\n\tKd 0.5 0.25 1\n\td 0.5\n\tmap_Kd {reference}\n")
    (material,) = write_and_read("a.obj", TEXTURED).materials
    assert material.name == "Material #25"
    assert material.color == (0.5, 0.25, 1, 0.5)
    assert Image.open(io.BytesIO(material.textures["color"]), formats=["PNG", "JPEG"]).size == (2, 2)


@pytest.mark.parametrize("reference", ["../private.png", "{outside}", "link.png", "notes.txt", "gone.png"])
def test_invalid_or_outside_texture_is_skipped(write_and_read, tmp_path, caplog, reference):
    outside_path = tmp_path / "private.png"
    directory = tmp_path / "model"
    outside_path.write_bytes(encode_image("PNG"))
    directory.mkdir()
    (directory / "link.png").symlink_to(outside_path)
    (directory / "notes.txt").write_text("not an image")
    (directory / "a.mtl").write_text(
        f"newmtl Material #25\nmap_Kd {reference.format(outside=outside_path)}\n"
    )
    assert write_and_read("model/a.obj", TEXTURED).materials[0].textures == {}
    assert "leaving out a texture" in caplog.text


def test_side_files_are_not_read_without_looks(write_and_read, caplog):
    shape = write_and_read("a.obj", TEXTURED, looks=False)
    assert shape.uvs is None
    assert shape.materials == ()
    assert caplog.text == ""


def test_invalid_uvs_are_skipped_and_geometry_is_read(write_and_read, caplog):
    shape = write_and_read("a.obj", TRIANGLE + "vt 0 0\nf 1/1 2/9 3/1\n")
    assert shape.faces.tolist() == [[0, 1, 2]]
    assert shape.uvs is None
    assert "leaving out the UVs" in caplog.text
