"""Finding the shapes in a user's directory."""

import collections
import dataclasses
from pathlib import Path

from ustnet_jax.data.prepare import Source
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.filesystem import fold_filename
from ustnet_jax.formats import READ_SUFFIXES

SPLIT_BY_DIRECTORY_NAME = {"train": "train", "val": "validation", "validation": "validation", "test": "test"}
LAYOUT_HINT = "the known layouts are <domain>/<files> and {train,val,test}/<domain>/<files>"
DEFAULT_DOMAIN = "shapes"
AUXILIARY_SUFFIXES = {".mtl", ".png", ".jpg", ".jpeg", ".bmp", ".tga", ".tif", ".tiff", ".webp", ".md"}
AUXILIARY_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "readme", "license", "licence"}


def find_sources(directory: Path, domain_optional: bool = False) -> list[Source]:
    """List the shape files in `directory`, and print a line about any that are ignored.

    Args:
        directory: Laid out as `<domain>/<files>` or `{train,val,test}/<domain>/<files>`.
        domain_optional: Whether files outside domain directories form the domain DEFAULT_DOMAIN.

    Returns:
        One source per file. Its split is None unless the layout gives one.

    Raises:
        UserError: `directory` is missing or has another layout, or a domain has no shape file.
    """
    if not directory.is_dir():
        raise UserError(f"{directory}: no such directory")
    children = _list_subdirectories(directory)
    if not children and domain_optional:
        return _list_domain_sources(directory, None, DEFAULT_DOMAIN)
    if not children:
        raise UserError(f"{directory}: holds no domain directories; {LAYOUT_HINT}")
    non_split_children = [child for child in children if child.name.lower() not in SPLIT_BY_DIRECTORY_NAME]
    if non_split_children == children:
        return [source for child in children for source in _list_domain_sources(child, None)]
    if non_split_children:
        raise UserError(
            f"{non_split_children[0]}: lies beside split directories but is not one; {LAYOUT_HINT}"
        )
    sources = []
    for child in children:
        split = SPLIT_BY_DIRECTORY_NAME[child.name.lower()]
        domain_directories = _list_subdirectories(child)
        if domain_optional and not domain_directories and _list_entries(child):
            sources += _list_domain_sources(child, split, DEFAULT_DOMAIN)
        sources += [source for domain in domain_directories for source in _list_domain_sources(domain, split)]
    if not sources:
        raise UserError(f"{children[0]}: holds no domain directories; {LAYOUT_HINT}")
    return _match_training_domain_names(sources)


def _match_training_domain_names(sources: list[Source]) -> list[Source]:
    """Rename held-out domains that differ from a training domain only in case, padding or encoding."""
    split_domains = {(source.split, source.domain) for source in sources}
    training_domains = {domain for split, domain in split_domains if split == "train"}
    renamed_domains = {}
    for split, domain in split_domains:
        matches = sorted(
            name for name in training_domains if fold_filename(name.strip()) == fold_filename(domain.strip())
        )
        if matches and domain not in training_domains:
            if len(matches) > 1:
                raise UserError(f"the {split} domain {domain} could be {' or '.join(matches)}; rename it")
            renamed_domains[domain] = matches[0]
    return [
        dataclasses.replace(source, domain=renamed_domains.get(source.domain, source.domain))
        for source in sources
    ]


def _list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without hidden and auxiliary files."""
    visible_paths = (path for path in directory.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible_paths if not _is_auxiliary(path))


def _is_auxiliary(path: Path) -> bool:
    """Whether `path` is a material, a texture, a README or similar. A directory of shapes never is."""
    name = path.name.lower().removesuffix(".txt")
    has_auxiliary_name = path.suffix.lower() in AUXILIARY_SUFFIXES or name in AUXILIARY_NAMES
    return has_auxiliary_name and not (path.is_dir() and any(map(_is_shape_file, _list_entries(path))))


def _is_shape_file(path: Path) -> bool:
    return path.suffix.lower() in READ_SUFFIXES and not path.is_dir()


def _list_subdirectories(directory: Path) -> list[Path]:
    entries = _list_entries(directory)
    subdirectories = [path for path in entries if path.is_dir()]
    if subdirectories:
        _report_ignored(list(filter(_is_shape_file, entries)), "outside any domain directory")
    return subdirectories


def _list_domain_sources(directory: Path, split: str | None, domain: str = "") -> list[Source]:
    entries = _list_entries(directory)
    files = list(filter(_is_shape_file, entries))
    if not files:
        raise UserError(
            f"{directory}: holds no shape files ({' '.join(sorted(READ_SUFFIXES))}); {LAYOUT_HINT}"
        )
    _report_ignored(sorted(set(entries) - set(files)), "not a shape file")
    stem_counts = collections.Counter(path.stem for path in files)
    return [
        Source(path.stem if stem_counts[path.stem] == 1 else path.name, domain or directory.name, split, path)
        for path in files
    ]


def _report_ignored(ignored_paths: list[Path], reason: str) -> None:
    if ignored_paths:
        suffix = f" and {len(ignored_paths) - 1} more" if len(ignored_paths) > 1 else ""
        print_message(f"ignored {ignored_paths[0]}{suffix}: {reason}")
