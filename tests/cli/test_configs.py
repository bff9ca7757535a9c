"""Config files and `--config.NAME=VALUE` overrides."""

from pathlib import Path

import pytest

from ustnet_jax.cli.configs import read_config
from ustnet_jax.cli.parser import parse_arguments
from ustnet_jax.errors import UserError

WIDTHS = "--config.model.encoder_widths"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def parse_config(*arguments):
    return read_config(parse_arguments(["train", *arguments]))[0]


def write_config_file(parameters):
    Path("mine.py").write_text(
        "import ustnet_jax as ust\n"
        f"def get_config({parameters}):\n"
        "    config = ust.translation_config()\n"
        "    config.steps = 7\n"
        "    return config\n"
    )


@pytest.mark.parametrize("parameters", ["", "variants", "config_string=None"])
def test_get_config_may_take_no_argument(parameters):
    write_config_file(parameters)
    config = parse_config("--config.seed=3", "--config=mine.py")
    assert config.steps == 7
    assert config.seed == 3


def test_variants_need_a_get_config_parameter():
    write_config_file("")
    with pytest.raises(UserError, match="takes no argument, so it cannot apply :paper"):
        parse_config("--config=mine.py:paper")


def test_missing_get_config_is_named():
    Path("mine.py").write_text("steps = 7\n")
    with pytest.raises(UserError, match="defines no get_config"):
        parse_config("--config=mine.py")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([f"{WIDTHS}[0]=8"], (8, 256)),
        ([f"{WIDTHS}[0]", "8", f"{WIDTHS}[-1]=9"], (8, 9)),
        ([f"{WIDTHS}=1,2", f"{WIDTHS}[1]=8"], (1, 8)),
        ([f"{WIDTHS}[1]=7", f"{WIDTHS}=1,2", f"{WIDTHS}[1]=8"], (1, 8)),
    ],
)
def test_indexed_override_sets_one_element(arguments, expected):
    assert parse_config(*arguments).model.encoder_widths == expected


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        (f"{WIDTHS}[3]=8", "out of range"),
        (f"{WIDTHS}[0]=wide", "needs a whole number"),
        ("--config.steps[0]=8", "not a tuple"),
        ("--config.model.encoder_width[0]=8", "did you mean model.encoder_widths"),
    ],
)
def test_invalid_indexed_override_names_the_cause(argument, message):
    with pytest.raises(UserError, match=message):
        parse_config(argument)
