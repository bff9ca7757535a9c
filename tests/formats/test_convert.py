"""Conversion keeps the data that the target format supports, and one warning names the rest."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.formats import stools
from ustnet_jax.formats import read_shape, write_shape
from ustnet_jax.formats.gltf import Gltf
from ustnet_jax.formats.notices import collect_notices
from ustnet_jax.formats.obj import Obj
from ustnet_jax.formats.source import Source
from ustnet_jax.geometry.shape import Material, Shape

FILES = Path(__file__).parents[1] / "files"


@pytest.fixture
def convert_file(tmp_path):
    def convert_file(source, suffix):
        write_shape(tmp_path / f"out/a{suffix}", read_shape(source))
        return {".glb": Gltf, ".obj": Obj}[suffix](Source.open(tmp_path / f"out/a{suffix}", looks=True))

    return convert_file


def test_gltf_to_obj_keeps_looks_and_reports_lost_features(convert_file, tmp_path, caplog):
    source = stools.write_gltf(tmp_path / "stool.gltf")
    source_document = Gltf(Source.open(source, looks=True))
    output_document = convert_file(source, ".obj")
    np.testing.assert_allclose(output_document.read_normals(), source_document.read_normals(), atol=1e-6)
    np.testing.assert_allclose(output_document.shape.uvs, source_document.shape.uvs)
    assert list(dict.fromkeys(output_document.shape.face_objects)) == ["leg", "leg.001", "cushion"]
    assert output_document.get_copyright() == "CC0, a test"
    assert output_document.shape.materials[0].textures == {"color": stools.WOOD}
    (line,) = caplog.messages
    assert all(name in line for name in ("skins", "animations", "morph", "UV sets", "sheen", "cameras"))


def test_copyright_is_preserved_through_ply(convert_file, tmp_path):
    write_shape(tmp_path / "a.ply", read_shape(stools.write_gltf(tmp_path / "stool.gltf")))
    assert convert_file(tmp_path / "a.ply", ".obj").get_copyright() == "CC0, a test"


def test_smoothing_groups_become_normals(convert_file, tmp_path, caplog):
    text = "v 0 0 0\nv 0 0 1\nv 1 1 1\nv 1 1 0\nv 2 0 1\nv 2 0 0\ns {}\nf 1 2 3 4\nf 4 3 5 6\n"
    (tmp_path / "roof.obj").write_text(text.format(1))
    output_document = convert_file(tmp_path / "roof.obj", ".glb")
    is_on_ridge = output_document.shape.vertices[output_document.shape.faces, 1] == 1
    np.testing.assert_allclose(output_document.read_normals()[is_on_ridge], [[0, 1, 0]] * 6, atol=1e-6)
    assert caplog.messages[0].endswith("without: quads and polygons")


@pytest.mark.parametrize("suffix", [".ply", ".off"])
def test_polygons_are_preserved_between_polygon_formats(convert_file, tmp_path, caplog, suffix):
    write_shape(tmp_path / f"a{suffix}", read_shape(FILES / "obj_ngons.obj"))
    sizes = Obj(Source.open(FILES / "obj_ngons.obj", looks=True)).triangulation.sizes
    assert convert_file(tmp_path / f"a{suffix}", ".obj").triangulation.sizes.tolist() == sizes.tolist()
    assert caplog.text == ""


def test_specular_glossiness_converts_to_colored_dielectric(convert_file):
    (material,) = convert_file(FILES / "looks/spec_gloss.glb", ".obj").shape.materials
    assert material.color == (1, 0.5, 0.5, 1)
    assert material.metallic == 0
    assert "color" in material.textures


def test_opaque_gltf_material_ignores_alpha(convert_file, tmp_path):
    glass = Material(color=(1, 0, 0, 0.25))
    shape = Shape(stools.LEG, stools.TRIANGLES, face_materials=np.zeros(12, int), materials=(glass,))
    write_shape(path := tmp_path / "a.gltf", shape)
    assert convert_file(path, ".obj").shape.materials[0].color == glass.color
    assert '"BLEND"' in path.read_text()
    path.write_text(path.read_text().replace('"BLEND"', '"OPAQUE"'))
    assert convert_file(path, ".obj").shape.materials[0].color == (1, 0, 0, 1)


def test_black_kd_does_not_darken_texture(convert_file):
    assert convert_file(FILES / "looks/kd_zero.obj", ".glb").shape.materials[0].color == (1, 1, 1, 1)


def test_translucent_colors_without_material_get_blended_dielectric(convert_file):
    (material,) = convert_file(FILES / "looks/see_through.ply", ".glb").shape.materials
    assert material.metallic == 0
    assert material.alpha_mode == "BLEND"


def test_mtl_transparency_and_maps_convert_to_gltf(convert_file, caplog):
    (material,) = convert_file(FILES / "looks/glass_tr.obj", ".glb").shape.materials
    assert material.color[3] == pytest.approx(0.3)
    assert material.alpha_mode == "BLEND"
    assert material.roughness < 0.3
    assert material.textures.keys() == {"color", "normal"}
    assert np.array(Image.open(io.BytesIO(material.textures["color"])))[..., 3].min() < 255
    assert "illum ks" in caplog.text


def test_alpha_mask_and_packed_channels_become_separate_mtl_maps(tmp_path):
    image = stools.encode_png([[[0, 200, 100, 20], [0, 100, 0, 40]]])
    textures = {"color": image, "metallic_roughness": image}
    material = Material(textures=textures, metallic=0.5, alpha_mode="MASK", alpha_cutoff=0.1)
    shape = Shape(
        stools.LEG, stools.TRIANGLES, None, None, np.zeros((12, 3, 2)), np.zeros(12, int), (material,)
    )
    write_shape(tmp_path / "a.obj", shape)
    maps = read_shape(tmp_path / "a.obj").materials[0].textures
    gray_values = [
        np.array(Image.open(io.BytesIO(maps[role])))[0, :, 0].tolist()
        for role in ("alpha", "metallic", "roughness")
    ]
    assert gray_values == [[0, 255], [50, 0], [200, 100]]


def test_material_features_unsupported_by_mtl_are_reported(convert_file, caplog):
    (material,) = convert_file(FILES / "looks/sampler_cutoff.glb", ".obj").shape.materials
    assert "normal" in material.textures
    assert material.normal_scale == 0.2
    assert "texture wrapping" in caplog.text
    assert "KHR_materials_transmission" in caplog.text


@pytest.mark.parametrize("name", ["a.xyz", "a.obj", "a.off", "a.csv"])
def test_non_finite_points_are_dropped_and_counted(tmp_path, caplog, name):
    rows = ["0 0 0", "nan nan nan", "1 2 3", "1 inf 0", "-nan(ind) 0 0", "2 0 1"]
    text = {"a.obj": "v " + "\nv ".join(rows), "a.off": "OFF 6 0 0\n" + "\n".join(rows)}.get(
        name, "\n".join(rows)
    )
    (tmp_path / name).write_text(text)
    assert read_shape(tmp_path / name).vertices.tolist() == [[0, 0, 0], [1, 2, 3], [2, 0, 1]]
    assert "dropping 3 of 6 points" in caplog.text


def test_collected_notices_are_deduplicated_and_not_logged(tmp_path, caplog):
    with collect_notices() as notices:
        for name in ("a.stl", "b.stl"):
            write_shape(tmp_path / name, read_shape(FILES / "obj_quads.obj"))
    assert notices == [".stl is written without: quads and polygons"]
    assert caplog.text == ""
