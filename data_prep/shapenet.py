"""Build a dataset from ShapeNet (Chang et al., 2015).

  python data_prep/shapenet.py ShapeNetCore.v2.PC15k --labels all.csv --out chairs.npz
  python data_prep/shapenet.py ShapeNetCore.v2.PC15k fighter jet --labels all.csv --out planes.npz
  python data_prep/shapenet.py ShapeNetCore.v2 chair table --out furniture.npz

Without domains, this builds the USTNet paper's armchairs and armless chairs. The all.csv of the paper's
authors gives each model's categories and split. With ShapeNet's own all.csv, or with none, a domain takes a
category of taxonomy.json with its subcategories, and the split is 70/30. A model that belongs to two domains
is excluded.
"""

import argparse
import collections
import dataclasses
import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ustnet_jax.data.conversion import Converter, read_columns, read_header
from ustnet_jax.data.dataset import Dataset
from ustnet_jax.data.prepare import Source, build_dataset
from ustnet_jax.errors import UserError, format_suggestion, print_message
from ustnet_jax.formats import read_shape
from ustnet_jax.geometry.shape import Shape

TEST_FRACTION = 0.3
SYNSET_DIGITS = 8
PAPER_DOMAINS = [("armchair", "armchair"), ("armless", "straight chair")]
# PC15k has no taxonomy.json, so the paper's categories can be named without one.
PAPER_CATEGORIES = {
    "armchair": "02738535",
    "straight chair": "04331277",
    "chair": "03001627",
    "table": "04379243",
    "fighter": "03335030",
    "jet": "03595860",
}
# The authors' loader tests on both of the held-out splits.
PAPER_SPLITS = {"train": "train", "val": "test", "test": "test"}
HEADINGS = {"+z": (0, 0, 1), "+x": (1, 0, 0), "-z": (0, 0, -1), "-x": (-1, 0, 0)}
# Where each release keeps a model, and which way its models face. All are y up.
LAYOUTS = {
    "<synset>/<id>/models/model_normalized.obj": "-z",  # ShapeNetCore v2
    "<synset>/<id>/model.obj": "+x",  # ShapeNetCore v1
    "<synset>/<id>.points.ply.npy": "+x",  # AtlasNet's clouds, from v1
    "<synset>/<split>/<id>.npy": "-z",  # PC15k, from v2
}


@dataclasses.dataclass(frozen=True)
class Taxonomy:
    """The names and the children of each synset, by its id."""

    names: dict[str, list[str]]
    children: dict[str, set[str]]

    def find_synset(self, category: str) -> str:
        """Return the id of `category`, an id or a name. Raises `UserError` if it is unknown or ambiguous."""
        if category.isdecimal():
            return normalize_synset_id(category)
        matches = sorted(synset for synset, names in self.names.items() if category.lower() in names)
        if len(matches) > 1:
            raise UserError(
                f"several categories are called {category}; give one of the ids {', '.join(matches)}"
            )
        if not matches:
            known_names = sorted({names[0] for names in self.names.values()})
            raise UserError(
                f"the taxonomy has no category called {category}; {format_suggestion(category, known_names)}"
            )
        return matches[0]

    def collect_subtree(self, synset: str) -> set[str]:
        """Return `synset` and all its descendants."""
        subtree = set[str]()
        frontier = {synset}
        while frontier:
            subtree |= frontier
            frontier = {child for parent in frontier for child in self.children.get(parent, ())} - subtree
        return subtree


def normalize_synset_id(text: str | int) -> str:
    """Restore the leading zeros that spreadsheets drop from a synset's id."""
    return str(text).zfill(SYNSET_DIGITS)


def read_taxonomy(path: Path) -> Taxonomy:
    """Read ShapeNetCore's taxonomy.json. Raises `UserError` if it is missing or malformed."""
    if not path.is_file():
        raise UserError(
            f"{path}: no such file; give ShapeNetCore's taxonomy.json with --taxonomy, "
            "or the all.csv of USTNet's authors with --labels"
        )
    names = {}
    children = collections.defaultdict[str, set[str]](set)
    try:
        for entry in json.loads(path.read_bytes()):
            synset = normalize_synset_id(entry["synsetId"])
            names[synset] = [name.strip() for name in entry["name"].lower().split(",")]
            children[synset] |= {normalize_synset_id(child) for child in entry["children"]}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path}: not a JSON list of entries with synsetId, name and children") from error
    return Taxonomy(names, dict(children))


def find_models(directory: Path) -> tuple[str, dict[str, Path], dict[str, set[str]]]:
    """Return the layout, each model's file, and the synsets of its directories. Raises `UserError`."""
    for layout in LAYOUTS:
        pattern = layout.replace("<synset>", "[0-9]*").replace("<split>", "*").replace("<id>", "[!.]*")
        id_level = layout.partition("<id>")[0].count("/")
        files = dict[str, Path]()
        synsets = collections.defaultdict(set)
        for path in sorted(directory.glob(pattern)):
            parts = path.relative_to(directory).parts
            model = parts[id_level].partition(".")[0]
            files.setdefault(model, path)
            synsets[model].add(normalize_synset_id(parts[0]))
        if files:
            return layout, files, dict(synsets)
    raise UserError(f"{directory}: unknown layout; the known ones are {', '.join(LAYOUTS)}")


def is_paper_list(labels: Path) -> bool:
    """Return whether `labels` is the all.csv of USTNet's authors, which has no subSynsetId column."""
    return labels.is_file() and "subSynsetId" not in read_header(labels)


def select_from_paper_list(
    labels: Path, taxonomy: Taxonomy, categories: dict[str, str], files: dict[str, Path]
) -> dict[str, tuple[str, str | None]]:
    """Select models by the all.csv of USTNet's authors, in which a row lists all synsets of a model.

    A model has a row for each top-level category that ShapeNet files it under, such as chair and bench.
    Those rows can disagree on the split, so models with several rows are excluded.

    Args:
        labels: The CSV file, with the columns synsetId, modelId and split.
        taxonomy: Resolves the names of categories. Subcategories are not added.
        categories: The category of each domain.
        files: The file of each downloaded model.

    Returns:
        The domain and split of each selected model.

    Raises:
        UserError: A column or a category is unknown, a split is invalid, or a domain has no model.
    """
    synsets_by_domain = {domain: {taxonomy.find_synset(category)} for domain, category in categories.items()}
    selected_synsets = set().union(*synsets_by_domain.values())
    synsets = collections.defaultdict[str, set[str]](set)
    splits = collections.defaultdict[str, list[str]](list)
    for synset_list, model, split in read_columns(labels, ["synsetId", "modelId", "split"]):
        if split not in PAPER_SPLITS:
            raise UserError(f"{labels}: model {model} has split {split!r}; expected train, val or test")
        synsets[model].update(normalize_synset_id(synset.strip()) for synset in synset_list.split(","))
        splits[model].append(PAPER_SPLITS[split])

    listed_models = [model for model in synsets if synsets[model] & selected_synsets]
    unique_models = [model for model in listed_models if len(splits[model]) == 1]
    available_models = [model for model in unique_models if model in files]
    domains = assign_domains({model: synsets[model] for model in available_models}, synsets_by_domain)
    if repeated_count := len(listed_models) - len(unique_models):
        print_message(f"left out {repeated_count} of the models: they have several rows in {labels}")
    if missing_count := len(unique_models) - len(available_models):
        print_message(f"left out {missing_count} of the models: the download has no file for them")
    return {model: (domain, splits[model][0]) for model, domain in domains.items()}


def select_from_taxonomy(
    labels: Path, taxonomy: Taxonomy, categories: dict[str, str], synsets: dict[str, set[str]]
) -> dict[str, tuple[str, str | None]]:
    """Select models by their directories' `synsets` and, for subcategories, by ShapeNet's own all.csv.

    Returns:
        The domain of each selected model, and None for its split.
    """
    root_synsets = {domain: taxonomy.find_synset(category) for domain, category in categories.items()}
    if not set().union(*synsets.values()).issuperset(root_synsets.values()):
        add_subcategories(synsets, labels)
    domains = assign_domains(
        synsets, {domain: taxonomy.collect_subtree(synset) for domain, synset in root_synsets.items()}
    )
    return {model: (domain, None) for model, domain in domains.items()}


def add_subcategories(synsets: dict[str, set[str]], labels: Path) -> None:
    """Add the subSynsetId column of `labels` to each model's `synsets`, in place."""
    if not labels.is_file():
        raise UserError(f"{labels}: no such file; subcategories need an all.csv, given with --labels")
    for model, subcategory in read_columns(labels, ["modelId", "subSynsetId"]):
        if model in synsets:
            synsets[model].add(normalize_synset_id(subcategory))


def assign_domains(synsets: dict[str, set[str]], synsets_by_domain: dict[str, set[str]]) -> dict[str, str]:
    """Return the domain of each model that has exactly one. Raises `UserError` if a domain gets none."""
    candidates = {
        model: [domain for domain, subtree in synsets_by_domain.items() if subtree & model_synsets]
        for model, model_synsets in synsets.items()
    }
    domain_by_model = {model: domains[0] for model, domains in candidates.items() if len(domains) == 1}
    if empty_domains := synsets_by_domain.keys() - domain_by_model.values():
        raise UserError(
            f"no model belongs to {min(empty_domains)} alone; choose downloaded categories that are apart"
        )
    if shared_count := sum(len(domains) > 1 for domains in candidates.values()):
        print_message(f"left out {shared_count} of the models: they belong to several domains")
    return domain_by_model


def read_shape_facing_z(path: Path, heading: str) -> Shape:
    """Read a y-up shape that faces `heading`, and rotate it to face +z."""
    shape = read_shape(path, looks=False)
    front_direction = HEADINGS[heading]
    up = (0, 1, 0)
    return Shape(
        shape.vertices @ np.column_stack([np.cross(up, front_direction), up, front_direction]), shape.faces
    )


def convert_download(options: argparse.Namespace) -> Dataset:
    """Build the dataset from the parsed `options`. Raises `UserError` if the download is invalid."""
    requested_domains = options.domains or PAPER_DOMAINS
    categories = dict(requested_domains)
    if len(categories) < max(2, len(requested_domains)):
        raise UserError("give two or more domains, each with its own name")
    layout, files, synsets = find_models(options.directory)
    if options.labels and not options.labels.is_file():
        raise UserError(f"--labels {options.labels}: no such file")
    labels = options.labels or options.directory / "all.csv"
    taxonomy_path = options.taxonomy or options.directory / "taxonomy.json"
    if not is_paper_list(labels):
        selection = select_from_taxonomy(labels, read_taxonomy(taxonomy_path), categories, synsets)
    else:
        taxonomy = Taxonomy({synset: [name] for name, synset in PAPER_CATEGORIES.items()}, {})
        if options.taxonomy or (taxonomy_path.is_file() and set(categories.values()) - set(PAPER_CATEGORIES)):
            taxonomy = read_taxonomy(taxonomy_path)
        selection = select_from_paper_list(labels, taxonomy, categories, files)
    heading = options.facing or LAYOUTS[layout]
    sources = [
        Source(model, domain, split, functools.partial(read_shape_facing_z, files[model], heading))
        for model, (domain, split) in selection.items()
    ]
    return build_dataset(sources, points=options.points, test_fraction=TEST_FRACTION)


def parse_domain_argument(text: str) -> tuple[str, str]:
    """Parse `[DOMAIN=]CATEGORY`. Raises `ArgumentTypeError` for an invalid domain name."""
    name, _, category = text.partition("=")
    if not re.fullmatch(r"\w[\w -]*", name):
        raise argparse.ArgumentTypeError(f"'{name}' cannot name a domain: use letters, digits, _ and -")
    return name.replace(" ", "_"), category or name


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the converter on `arguments`, which default to the command line."""
    converter = Converter(__doc__, f"the directory of synsets, laid out as one of {', '.join(LAYOUTS)}")
    converter.add_argument(
        "domains",
        nargs="*",
        type=parse_domain_argument,
        metavar="[DOMAIN=]CATEGORY",
        help="a category's name or synset id, and optionally another name for its domain "
        "(default: armchair 'armless=straight chair')",
    )
    converter.add_argument(
        "--taxonomy", type=Path, metavar="FILE", help="(default: taxonomy.json in the directory)"
    )
    converter.add_argument(
        "--labels",
        type=Path,
        metavar="FILE",
        help="the all.csv of USTNet's authors, or ShapeNet's own (default: all.csv in the directory)",
    )
    converter.add_argument(
        "--facing", choices=HEADINGS, help="which way the files face, as in --facing=-z (default: by layout)"
    )
    converter.run(convert_download, arguments)


if __name__ == "__main__":
    main()
