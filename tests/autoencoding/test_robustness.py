import dataclasses
import json

import jax
import numpy as np
import pytest

import ustnet_jax as ust
from tests.autoencoding.miniatures import build_grid_mesh
from tests.tiny import format_flags
from ustnet_jax.autoencoding.codec import build_baselines, build_network
from ustnet_jax.autoencoding.robustness import build_parameterizations
from ustnet_jax.autoencoding.scores import compute_scores
from ustnet_jax.autoencoding.shapes import (
    apply_fold_split,
    get_held_out_identities,
    get_points,
    get_shapes,
    get_split_rows,
)
from ustnet_jax.data.loading import generate_dataset, open_dataset
from ustnet_jax.data.space import TemplateSpace
from ustnet_jax.geometry.remeshing import REMESHINGS


@pytest.fixture
def grid_dataset(tmp_path):
    """Four identities with five grids each, 100 units wide, which differ only in their z coordinates."""
    for index in range(20):
        mesh = build_grid_mesh(6, bump=index / 20)
        ust.write_shape(
            tmp_path / f"person{index // 5}" / f"{index}.ply", ust.Shape(mesh.vertices * 50, mesh.faces)
        )
    return open_dataset(tmp_path, registered=True)


@pytest.mark.slow
@pytest.mark.xdist_group("four_networks")
def test_results_reproduce_the_papers_sensitivity_to_remeshing(benchmark_directory):
    results = json.loads((benchmark_directory / "robustness.json").read_text())
    assert list(results) == [
        "mean",
        "pca",
        "spiralnet",
        "pointnet",
        "pointnet_normals",
        "surface",
        "registered",
    ]
    assert list(results["mean"]["original"]) == ["vertex_l1", "surface"]
    assert results["spiralnet"]["decimated"] is None
    assert results["pca"]["decimated"] is None
    errors = {
        model: {column: cell["vertex_l1"] for column, cell in row.items() if cell}
        for model, row in results.items()
    }
    mean_error = errors["mean"]["original"]
    assert mean_error == pytest.approx(0.125, rel=0.4)  # A quarter of a radius, times half a unit coordinate.
    assert errors["pca"]["original"] < 1e-5
    assert errors["spiralnet"]["original"] < mean_error / 3
    assert errors["spiralnet"]["shifted"] > mean_error
    for name in ("pointnet", "pointnet_normals"):
        assert errors[name]["original"] < mean_error / 2
        assert errors[name]["shuffled"] == pytest.approx(errors[name]["original"], rel=1e-3)
    assert max(errors["surface"][column] for column in REMESHINGS) < mean_error / 5
    assert errors["registered"]["noisy"] < errors["surface"]["noisy"] / 2
    assert list(errors["surface"])[-5:] == ["noisy", "partial", "cluttered", "turned", "raw"]


@pytest.mark.slow
@pytest.mark.xdist_group("four_networks")
def test_repeated_command_prints_tables_without_retraining(ustnet, benchmark_directory, benchmark_settings):
    previous_results = (benchmark_directory / "robustness.json").read_text()
    options = ["--config=configs/coma.py", "--config.identities=0", *format_flags(benchmark_settings)]
    status, stdout, messages = ustnet("robustness", *options, "--workdir", benchmark_directory)
    assert status == 0
    assert sum("already trained" in line for line in messages) == 4
    last_cells = [line.split()[-1] for line in stdout.splitlines() if line.startswith("  spiralnet")]
    assert last_cells == ["n/a"] * 3
    assert (benchmark_directory / "robustness.json").read_text() == previous_results


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--config=configs/armchair.py"], "needs an auto-encoder's config"),
        (["--config=configs/coma.py:varifold"], "the benchmark is on registered data"),
        (
            ["--config=configs/coma.py", "--config.generated=chairs"],
            "no generated registered meshes called chairs",
        ),
        (["--config=configs/coma.py", "--config.spiralnet.widths=4,4,4,4,4"], "at most 4 widths"),
        (["--config=configs/ellipses.py", "--config.generated_shapes=4"], "holds notes.txt"),
    ],
)
def test_invalid_options_give_an_error_and_write_no_files(ustnet, tmp_path, options, cause):
    (tmp_path / "notes.txt").touch()
    status, _, messages = ustnet("robustness", *options, "--workdir", tmp_path)
    assert status == 1
    assert cause in messages[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_each_fold_holds_out_one_whole_identity(grid_dataset):
    config = ust.autoencoder_config(changes={"identities": 3, "fold": 1})
    assert get_held_out_identities(config, grid_dataset) == ["person0", "person1", "person2"]
    fold_dataset = apply_fold_split(config, grid_dataset)
    assert ((fold_dataset.splits == "test") == (fold_dataset.domains == "person1")).all()
    assert get_held_out_identities(config, fold_dataset) == []


def test_scores_are_in_data_units_and_finite_for_constant_coordinates(grid_dataset):
    space = TemplateSpace.from_dataset(grid_dataset)
    targets = get_shapes(grid_dataset, space, get_split_rows(grid_dataset, "test"))
    shifted_vertices = [target.vertices + np.array([0, 0, 0.3]) / space.scale for target in targets]
    scores = compute_scores(space, targets, shifted_vertices)
    assert scores["vertex_l1"] == pytest.approx(0.1)
    assert 0.25 < scores["surface"] <= 0.3
    training_vertices = get_points(grid_dataset, space, get_split_rows(grid_dataset, "train"))
    pca = build_baselines(space, training_vertices, 128)["pca"]
    assert compute_scores(space, targets, list(map(pca, targets)))["standardized_l1"] < 1e-3


def test_refitted_meshes_add_the_flame_parameterization(grid_dataset):
    meshes = dataclasses.replace(grid_dataset.meshes, refitted=grid_dataset.meshes.vertices[:, ::-1])
    refitted_dataset = dataclasses.replace(grid_dataset, meshes=meshes)
    inputs = build_parameterizations(
        ust.autoencoder_config(), refitted_dataset, TemplateSpace.from_dataset(grid_dataset), np.array([3])
    )
    np.testing.assert_allclose(inputs["flame"][0].vertices[::-1], inputs["original"][0].vertices)


def test_unbalanced_ellipsoids_lie_on_the_original_ones():
    dataset = generate_dataset("ellipses", 4, registered=True)
    space = TemplateSpace.from_dataset(dataset)
    config = ust.autoencoder_config(changes={"generated": "ellipses"})
    inputs = build_parameterizations(config, dataset, space, np.array([0]))
    points = space.frame.denormalize(np.vstack([shapes[0].vertices for shapes in inputs.values()]))
    assert np.linalg.lstsq(points**2, np.ones(len(points)))[1] < 1e-9
    assert (space.frame.denormalize(inputs["unbalanced"][0].vertices)[:, 0] < 0).sum() == 43


# The authors' counts. Theirs include biases that batch normalisation cancels, and SpiralNet's a dummy vertex.
@pytest.mark.parametrize(
    ("name", "channels", "expected"),
    [
        ("spiralnet", 3, 989_827 - 2 * 128 * 128 - 128),
        ("pointnet", 3, 4_163_113),
        ("pointnet_normals", 6, 4_170_436),
    ],
)
def test_paper_variant_has_the_papers_parameter_count(name, channels, expected):
    level_sizes = (5023, 1256, 314, 79, 20)
    fixed_arrays = {"mean": np.zeros((5023, 3)), "deviation": np.ones((5023, 3))}
    for depth, vertex_count in enumerate(level_sizes[:-1]):
        fixed_arrays[f"level{depth}"] = {
            "spirals": np.zeros((vertex_count, 9), int),
            "kept": np.zeros(level_sizes[depth + 1], int),
            "corners": np.zeros((vertex_count, 3), int),
            "weights": np.zeros((vertex_count, 3)),
        }
    network = build_network(ust.autoencoder_config(f"paper,{name}"))
    variables = jax.eval_shape(
        lambda x, fixed_arrays: network.init(jax.random.key(0), x, fixed_arrays, False),
        np.zeros((2, 5023, channels)),
        fixed_arrays,
    )
    assert sum(leaf.size for leaf in jax.tree.leaves(variables["params"])) == pytest.approx(
        expected, rel=5e-4
    )
