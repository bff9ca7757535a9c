"""Exported functions give the package's own results, in a process that never imports it."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ustnet_jax as ust
from tests.test_stored import AUTOENCODERS, STORED
from ustnet_jax.geometry.quadrature import build_quadrature
from ustnet_jax.geometry.sampling import sample_points
from ustnet_jax.models.autoencoders.surface import INFERENCE_POINT_COUNT

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.usefixtures("quick_compilation"),
    pytest.mark.xdist_group("export"),
]

STANDALONE_SCRIPT = """
import pathlib, sys
sys.modules["ustnet_jax"] = sys.modules["flax"] = None
import jax.export, numpy as np
for path in pathlib.Path().glob("*.jax"):
    function = jax.export.deserialize(bytearray(path.read_bytes()))
    results = function.call(*np.load(path.with_suffix(".in.npz")).values())
    np.savez(path.with_suffix(".out.npz"), *jax.tree.leaves(results))
"""
TRANSLATOR_FUNCTIONS = ("translate", "like", "reconstruct", "encode", "decode")
CASES = [
    *(("atlasnet", function) for function in TRANSLATOR_FUNCTIONS),
    ("bilinear", "translate"),
    ("spgan", "translate"),
    ("spiral", "translate"),
    *((name, "reconstruct") for name in AUTOENCODERS),
    ("spiralnet", "encode"),
    ("spiralnet", "decode"),
]


def build_chair_inputs():
    """Return clouds in several positions and units, and their points in the package's sampling order."""
    chair = ust.read_shape(STORED / "chair.ply")
    clouds = [
        sample_points(chair, 2500, index) * [1, 1 + index / 5, 1] * 10**index + index for index in range(3)
    ]
    return clouds, [[sample_points(ust.Shape(cloud), 2500) for cloud in clouds]]


def build_animal_inputs():
    dog = ust.read_shape(STORED / "dog.ply")
    vertex_arrays = dog.vertices, np.load(STORED / "hippo.npy"), dog.vertices
    meshes = [
        ust.Shape(vertices * 10**index + index, dog.faces) for index, vertices in enumerate(vertex_arrays)
    ]
    return meshes, [[mesh.vertices for mesh in meshes]]


def build_ellipsoid_inputs(as_quadrature):
    mesh = ust.read_shape(STORED / "ellipsoid.ply")
    meshes = [ust.Shape(mesh.vertices * [1, stretch, 1], mesh.faces) for stretch in (1, 0.95)]
    if as_quadrature:
        return meshes, list(
            zip(*(build_quadrature(mesh, INFERENCE_POINT_COUNT) for mesh in meshes), strict=True)
        )
    return meshes, [[mesh.vertices for mesh in meshes]]


def build_case(model, name, function):
    """Return the exported function's arguments, and the package's outputs for each shape of the batch."""
    if name in AUTOENCODERS:
        shapes, inputs = build_ellipsoid_inputs(as_quadrature=name in ("surface", "varifold"))
    else:
        shapes, inputs = build_animal_inputs() if name == "spiral" else build_chair_inputs()
    if function == "translate":
        return inputs, [
            [model.translate(shape, domain, raw=True).vertices for domain in model.domains]
            for shape in shapes
        ]
    if function == "like":
        pairs = zip(shapes, shapes[::-1], strict=True)
        expected = [[model.translate(shape, like=reference, raw=True).vertices] for shape, reference in pairs]
        return [inputs[0], inputs[0][::-1]], expected
    settings = {"raw": True} if name in AUTOENCODERS else {}
    if function == "reconstruct":
        return inputs, [[model.reconstruct(shape, **settings).vertices] for shape in shapes]
    codes = [jax.tree.leaves(model.encode(shape, **settings)) for shape in shapes]
    if function == "encode":
        return inputs, codes
    return list(zip(*codes, strict=True)), [[model.decode(*code).vertices] for code in codes]


@pytest.fixture(scope="module")
def case_outputs(tmp_path_factory):
    """For each case, the package's outputs and those of the standalone script."""
    directory = tmp_path_factory.mktemp("exported")
    expected = {}
    for name, function in CASES:
        run = STORED / "runs" / name
        path = directory / f"{name}-{function}.jax"
        ust.export(run, path, function)
        arguments, expected[path] = build_case(ust.load(run), name, function)
        np.savez(path.with_suffix(".in.npz"), *(np.array(argument, np.float32) for argument in arguments))
    subprocess.run([sys.executable, "-c", STANDALONE_SCRIPT], cwd=directory, check=True)
    return {
        path.stem: (outputs, list(zip(*np.load(path.with_suffix(".out.npz")).values(), strict=True)))
        for path, outputs in expected.items()
    }


@pytest.mark.parametrize(("name", "function"), CASES)
def test_exported_function_matches_the_package_in_a_standalone_process(case_outputs, name, function):
    expected_arrays, actual_arrays = map(jax.tree.leaves, case_outputs[f"{name}-{function}"])
    for expected, actual in zip(expected_arrays, actual_arrays, strict=True):
        assert actual.shape == expected.shape
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.ptp(expected))


def test_exported_file_supports_any_batch_size_and_platform_and_has_no_source_paths(ustnet, tmp_path):
    path = tmp_path / "new" / "model.jax"
    assert ustnet("export", STORED / "runs/spiralnet", "--out", path)[0] == 0
    status, stdout, _ = ustnet("export", STORED / "runs/atlasnet", "--out", path, "--overwrite")
    assert status == 0
    assert "translate(float32[batch,2500,3]) -> {'armchair'" in stdout
    exported_function = jax.export.deserialize(bytearray(path.read_bytes()))
    assert exported_function.platforms == ("cpu", "cuda", "tpu")
    points = np.array(build_chair_inputs()[1][0], np.float32)
    from_single_batch = exported_function.call(points[:1])["armless"][0]
    from_full_batch = exported_function.call(points)["armless"][0]
    np.testing.assert_allclose(from_single_batch, from_full_batch, atol=1e-4)
    assert os.fsencode(Path(ust.__file__).parent) not in path.read_bytes()


def test_export_replaces_a_different_file_only_with_overwrite(ustnet, tmp_path):
    path = tmp_path / "model.jax"
    command = ("export", STORED / "runs/pointnet", "--out", path)
    assert ustnet(*command)[0] == 0
    expected = path.read_bytes()
    assert ustnet(*command)[0] == 0
    status, _, (message,) = ustnet(*command, "--function", "encode")
    assert status == 1
    assert "--overwrite" in message
    assert ustnet("export", STORED / "runs/pointnet", "--out", tmp_path, "--overwrite")[0] == 1
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [expected]


def test_unknown_function_name_is_rejected(tmp_path):
    with pytest.raises(ust.UserError, match="choose from reconstruct, encode, decode"):
        ust.export(STORED / "runs/pointnet", tmp_path / "model.jax", "translate")
    assert not list(tmp_path.iterdir())
