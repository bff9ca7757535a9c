"""Reading the marked parts of training files."""

import dataclasses
import shutil

import numpy as np
import pytest

from tests.editing.generated_tasks import TASKS
from ustnet_jax.data.dataset import load_dataset, save_dataset
from ustnet_jax.data.loading import open_dataset
from ustnet_jax.errors import UserError
from ustnet_jax.formats import write_shape
from ustnet_jax.formats.names import select_named_faces
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.translation.config import translation_config
from ustnet_jax.translation.training_data import load_training_data

CARS = TASKS["cars"]


@pytest.fixture
def cars(tmp_path):
    """A data directory of unmarked cars."""
    for side, domain in enumerate(CARS.domains):
        for seed in range(10 * side, 10 * side + 5):
            car = CARS.make(seed, domain)
            write_shape(tmp_path / "cars" / domain / f"car_{seed}.ply", Shape(car.vertices, car.faces))
    return tmp_path / "cars"


def mark_car(directory, seed, suffix="obj"):
    """Replace a car's file with one that names its rack, and return the rack's face count."""
    car = CARS.make(seed, "rack")
    (directory / "rack" / f"car_{seed}.ply").unlink()
    write_shape(directory / "rack" / f"car_{seed}.{suffix}", car)
    return select_named_faces(car, "rack").sum()


@pytest.mark.parametrize(("suffix", "pattern"), [("obj", "Rack"), ("glb", "r*k")])
def test_marked_faces_survive_saving_the_dataset(cars, tmp_path, suffix, pattern):
    face_count = mark_car(cars, 12, suffix)
    save_dataset(tmp_path / "cars.npz", open_dataset(cars, part=pattern))
    (marked_mesh,) = load_dataset(tmp_path / "cars.npz").marks
    assert marked_mesh.name == "car_12"
    assert marked_mesh.domain == "rack"
    assert marked_mesh.is_part.sum() == face_count
    heights = marked_mesh.mesh.vertices[marked_mesh.mesh.faces, 1]
    assert heights[marked_mesh.is_part].max() > heights[~marked_mesh.is_part].max()


def test_marked_shape_is_never_held_out(cars):
    dataset = open_dataset(cars)
    (name,) = dataset.names[dataset.select_rows("test", "rack")]
    mark_car(cars, int(name.removeprefix("car_")))
    marked_dataset = open_dataset(cars, part="rack")
    assert name in marked_dataset.names[marked_dataset.select_rows("train", "rack")]


def test_marking_a_shape_is_no_difference_but_changing_another_is(cars):
    unmarked_dataset = open_dataset(cars)
    mark_car(cars, 12)
    assert open_dataset(cars, part="rack").list_differences(unmarked_dataset) == []
    (cars / "plain/car_1.ply").unlink()
    assert open_dataset(cars, part="rack").list_differences(unmarked_dataset) == [
        "1 gone, such as plain/car_1"
    ]


def test_unknown_part_gets_a_suggestion(cars):
    mark_car(cars, 12)
    with pytest.raises(UserError, match=r"no training file has .* 'racks'.*did you mean rack"):
        open_dataset(cars, part="racks")


def test_prepared_dataset_without_the_marks_is_refused(cars, tmp_path):
    save_dataset(tmp_path / "cars.npz", open_dataset(cars))
    with pytest.raises(UserError, match="ustnet prepare --part"):
        open_dataset(tmp_path / "cars.npz", part="rack")


def test_marks_of_the_wrong_length_are_a_damaged_dataset(cars, tmp_path):
    mark_car(cars, 12)
    dataset = open_dataset(cars, part="rack")
    marks = dataclasses.replace(dataset.marks, is_part=np.ones(3, bool))
    save_dataset(tmp_path / "cars.npz", dataclasses.replace(dataset, marks=marks))
    with pytest.raises(UserError, match="one boolean per face"):
        load_dataset(tmp_path / "cars.npz")


def test_copied_domain_is_named(cars):
    shutil.copytree(cars / "plain", cars / "other")
    with pytest.raises(UserError, match="other and plain are copies"):
        load_training_data(translation_config(changes={"data": cars}), is_new_run=True)
