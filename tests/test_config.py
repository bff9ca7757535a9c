"""Precedence among the defaults, an experiment, the variants and the caller's changes."""

import copy
import json
import pickle
from pathlib import Path

import pytest
from ml_collections import ConfigDict

import ustnet_jax as ust
from ustnet_jax.autoencoding import config as autoencoding
from ustnet_jax.config import apply_overrides, flatten_config, get_unset_names, read_config_file
from ustnet_jax.translation import config as translation

CONFIGS = Path(__file__).parents[1] / "configs"
# What release 0.2.0 made of each command: its defaults, and how each config differed from them.
RELEASED = json.loads((Path(__file__).parent / "stored/configs.json").read_text())


def get_optimizer_settings(config):
    return config.optimizer.name, config.optimizer.learning_rate, config.steps


@pytest.mark.parametrize(
    ("make_config", "family"), [(ust.translation_config, translation), (ust.autoencoder_config, autoencoding)]
)
def test_caller_changes_override_every_variant(make_config, family):
    for names, differences in family.VARIANTS.items():
        changes = {name: flatten_config(family.DEFAULTS)[name] for name in differences}
        changes |= {"steps": 10, "optimizer.learning_rate": 3e-4}
        assert flatten_config(make_config(",".join(names), changes)).items() >= changes.items(), names


@pytest.mark.parametrize(
    ("name", "variants", "expected"),
    [
        ("armchair", "", ("muon", 0.015, 3600)),
        ("armchair", "atlasnet", ("muon", 0.02, 1800)),
        ("armchair", "adam", ("adam", 4e-3, 6000)),
        ("armchair", "paper", ("adam", 1e-3, 0)),
        ("armchair", "spgan", ("muon", 0.01, 1800)),
        ("armchair", "adam,spgan", ("adam", 1.5e-3, 4000)),
        ("tables", "", ("muon", 0.01, 1800)),
        ("tables", "adam", ("adam", 3e-3, 6000)),
        ("tables", "paper,spgan", ("adam", 1e-4, 0)),
        ("animals", "", ("adam", 3e-3, 10_000)),
        ("animals", "spiral", ("adam", 5e-3, 6000)),
    ],
)
def test_variants_override_experiment_defaults(name, variants, expected):
    assert get_optimizer_settings(read_config_file(CONFIGS / f"{name}.py", variants)) == expected


def test_stored_config_without_optimizer_name_uses_adam():
    settings = flatten_config(ust.translation_config("adam"))
    del settings["optimizer.name"]
    assert get_optimizer_settings(translation.restore_config(settings)) == ("adam", 4e-3, 6000)


@pytest.mark.parametrize("command", sorted(RELEASED.keys() - {"defaults"}))
def test_stored_config_keeps_every_stored_value(command):
    stored_settings = flatten_config(RELEASED["defaults"] | RELEASED[command])
    assert flatten_config(translation.restore_config(stored_settings)).items() >= stored_settings.items()


def assign_attribute(rate):
    config = ust.translation_config()
    config.optimizer.learning_rate = rate
    return config


def update_section(rate):
    config = ust.translation_config()
    config.update({"optimizer": {"learning_rate": rate}})
    return config


@pytest.mark.parametrize(
    "copy_config", [lambda config: config, copy.deepcopy, lambda config: pickle.loads(pickle.dumps(config))]
)
@pytest.mark.parametrize(
    "build_config",
    [
        assign_attribute,
        update_section,
        lambda rate: ust.translation_config(changes={"optimizer.learning_rate": rate}),
        lambda rate: ust.translation_config(base={"optimizer.learning_rate": rate}),
        lambda rate: apply_overrides(ust.translation_config(), {"optimizer.learning_rate": str(rate)}),
    ],
)
def test_value_equal_to_its_default_counts_as_set(build_config, copy_config):
    config = copy_config(build_config(translation.DEFAULTS["optimizer"]["learning_rate"]))
    assert flatten_config(config).keys() - get_unset_names(config) == {"optimizer.learning_rate"}


@pytest.mark.parametrize("container", [dict, ConfigDict])
def test_replaced_section_counts_as_set(container):
    config = ust.translation_config()
    config.classifier = container(config.classifier.to_dict())
    assert (
        flatten_config(config).keys() - get_unset_names(config)
        == flatten_config(config.classifier, "classifier.").keys()
    )
