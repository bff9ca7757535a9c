"""The dataset that a translation config names, checked for what a translator needs."""

import dataclasses
import itertools
import re
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.directories import DEFAULT_DOMAIN
from ustnet_jax.data.loading import generate_dataset, open_dataset
from ustnet_jax.data.marks import Marks
from ustnet_jax.editing.derived_domain import add_derived_domain
from ustnet_jax.editing.settings import build_editor_settings
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.translation.config import is_spiral_config

MAX_SHARED_SHAPE_FRACTION = 0.5  # of the larger of two domains


def load_training_data(config: ConfigDict, is_new_run: bool) -> Dataset:
    """Open or generate the dataset of `config`.

    Args:
        config: a translation config.
        is_new_run: whether to derive a second domain for marked shapes of one. A stored run has it already.

    Raises:
        UserError: if the data is invalid, has one domain and no marks, or has domains that are copies.
    """
    is_registered = is_spiral_config(config)
    if config.part and (is_registered or not config.data):
        raise UserError("--config.part names a part in the files of --config.data, and not for :spiral")
    if not config.data:
        print_message(f"no --config.data was given: using the built-in generated {config.generated}")
        return generate_dataset(config.generated, config.generated_shapes, is_registered)
    dataset = open_dataset(Path(config.data).expanduser(), config.up, is_registered, config.part)
    for name in dataset.domain_names:
        if not len(dataset.select_rows("train", name)):
            raise UserError(f"{config.data}: domain {name} has no training shapes; add some to train/{name}")
    _require_distinct_domains(dataset, config.data)
    if len(dataset.domain_names) == 1:
        dataset = _name_single_domain(dataset, config.data)
    if dataset.marks:
        names, counts = np.unique(dataset.marks.domains, return_counts=True)
        listing = " and ".join(f"{count} of {name}" for name, count in zip(names, counts, strict=True))
        print_message(f"marked shapes, with the part {dataset.marks.part}: {listing}")
        if len(dataset.domain_names) == 1 and is_new_run:
            derived_domain = f"without_{_get_part_word(dataset.marks)}"
            print_message(f"making the domain {derived_domain} by removing the part from the shapes")
            return add_derived_domain(dataset, derived_domain, build_editor_settings(config))
    return dataset


def _require_distinct_domains(dataset: Dataset, source: str) -> None:
    digests = {name: set(dataset.digests[dataset.domains == name]) for name in dataset.domain_names}
    for first, second in itertools.combinations(digests, 2):
        shared_count = len(digests[first] & digests[second])
        if shared_count > MAX_SHARED_SHAPE_FRACTION * max(len(digests[first]), len(digests[second])):
            raise UserError(
                f"{source}: {first} and {second} are copies of one set of shapes ({shared_count} are "
                "identical), so there is no trait to learn; put shapes that differ by the trait in each"
            )


def _get_part_word(marks: Marks) -> str:
    """Return the part's name without the characters of a glob, for use in a domain's name."""
    return "_".join(re.findall(r"\w+", str(marks.part).casefold())) or "part"


def _name_single_domain(dataset: Dataset, source: str) -> Dataset:
    """Name the only domain after its part, unless its directory names it. It must have marks."""
    (domain,) = dataset.domain_names
    if dataset.marks is None:
        raise UserError(
            f"{source}: has only the domain {domain}; translation needs two or more, or --config.part"
        )
    part_word = _get_part_word(dataset.marks)
    if domain not in (DEFAULT_DOMAIN, f"without_{part_word}"):
        return dataset
    domain = f"with_{part_word}"
    marks = dataclasses.replace(dataset.marks, domains=np.full(dataset.marks.domains.shape, domain))
    return dataclasses.replace(dataset, domains=np.full(dataset.domains.shape, domain), marks=marks)
