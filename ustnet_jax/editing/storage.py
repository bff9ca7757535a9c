"""Reading and writing the editor's file in a run directory, and migration of runs of format 1."""

import gzip
import hashlib
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from flax import serialization
from ml_collections import ConfigDict

from ustnet_jax.editing.deformation import Deformation
from ustnet_jax.editing.domains import Domain, load_domains
from ustnet_jax.editing.relations import BatchTranslator, Relations, find_relations
from ustnet_jax.editing.schema import deserialize_value, serialize_value
from ustnet_jax.editing.settings import Settings, build_editor_settings
from ustnet_jax.editing.surface import Surface
from ustnet_jax.errors import UserError, print_message
from ustnet_jax.filesystem import get_cache_directory, open_atomic
from ustnet_jax.geometry.frames import Frame
from ustnet_jax.geometry.shape import Shape
from ustnet_jax.training import checkpoints
from ustnet_jax.training.run_directory import Run

EDITOR_FILE = "editor.msgpack.gz"
LEGACY_DIRECTORY, LEGACY_DEFORM_ACTION = "editor", 1  # of format 1
SCHEMA_VERSION = 1  # A file without the key "schema_version" is of version 1.


def save_relations(path: Path, step: int, relations: Relations, marks_digest: str = "") -> None:
    """Write the editor's file: gzip-compressed MessagePack, with the records of `editing.schema`.

    Args:
        path: the file, which is replaced atomically.
        step: the generator's training step, to which the relations belong.
        relations: how each pair of domains is edited.
        marks_digest: identifies the marks that they were learned from, if any.
    """
    document = {
        "schema_version": SCHEMA_VERSION,
        "step": step,
        "marks": marks_digest,
        "relations": serialize_value(tuple(relations.items())),
    }
    with open_atomic(path) as file:
        file.write(gzip.compress(serialization.msgpack_serialize(document), 3, mtime=0))


def read_relations(path: Path) -> tuple[int, Relations] | None:
    """Read the file of `save_relations`.

    Returns:
        The generator's step and the relations, or None for a missing or damaged file.

    Raises:
        UserError: if the file has a newer schema than this release reads.
    """
    try:
        document = _read_document(path)
        version = document.get("schema_version", 1)
        if version <= SCHEMA_VERSION:
            return document["step"], dict(deserialize_value(document["relations"]))
    except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error, ValueError, KeyError, TypeError):
        return None
    raise UserError(
        f"{path}: editor schema {version} is newer than this release reads ({SCHEMA_VERSION}); "
        "upgrade ustnet-jax"
    )


def _read_document(path: Path) -> dict[str, Any]:
    return dict(serialization.msgpack_restore(gzip.decompress(path.read_bytes())))


def is_editor_current(path: Path, step: int, marks_digest: str) -> bool:
    """Whether the editor's file is intact, and `save_relations` wrote it with these arguments."""
    stored_editor = read_relations(path)
    return (
        stored_editor is not None
        and stored_editor[0] == step
        and _read_document(path).get("marks", "") == marks_digest
    )


def open_relations(
    run: Run, config: ConfigDict, step: int, content_codes: np.ndarray, translate: BatchTranslator
) -> Relations | None:
    """Load the relations of a run's editor.

    An editor that is damaged, or of format 1, is learned again. That goes into the user's cache, as opening a
    run never changes it.

    Args:
        run, config, step: the run, its config, and the step of its restored checkpoint.
        content_codes: the checkpoint's codes of the training shapes, whose hash is the cache key.
        translate: runs the generator, if the editor must be learned again.

    Returns:
        The relations, or None if training has not finished.

    Raises:
        UserError: if the editor is damaged and the run has no dataset to learn it from.
    """
    directory = run.directory
    if stored_editor := read_relations(directory / EDITOR_FILE):
        return stored_editor[1]
    is_damaged = (directory / EDITOR_FILE).exists()
    if not is_damaged and not checkpoints.list_saved_steps(directory / LEGACY_DIRECTORY):
        return None
    contents = content_codes.tobytes() + bytes((directory / "data.npz").exists())
    cache_path = get_cache_directory() / "editors" / f"{hashlib.sha256(contents).hexdigest()}.msgpack.gz"
    if stored_editor := read_relations(cache_path):
        return stored_editor[1]
    state = "damaged" if is_damaged else "from an earlier release"
    settings = build_editor_settings(config)
    if is_damaged and not (directory / "data.npz").exists():
        raise UserError(
            f"{directory / EDITOR_FILE}: is damaged; put back the run's data.npz, to have it rebuilt"
        )
    print_message(
        f"{directory}: its editor is {state}, and is learned again; repeat its `train` command to store that"
    )
    if (directory / "data.npz").exists():
        relations = find_relations(
            translate, dict(enumerate(load_domains(run.load_dataset(), settings.example_count))), settings
        )
    else:
        relations = _migrate_legacy_editor(run, translate, settings)
    try:
        save_relations(cache_path, step, relations)
    except OSError as error:
        print_message(f"warning: it could not be kept for the next time ({error})")
    return relations


def _migrate_legacy_editor(run: Run, translate: BatchTranslator, settings: Settings) -> Relations:
    """Relearn the relations from a format 1 editor.

    Its clouds have their parts labelled, and so give examples of both the domain with the part and the
    domain without it.
    """
    checkpoint = checkpoints.restore_checkpoint(run.directory / LEGACY_DIRECTORY, {"editor": None})[1][
        "editor"
    ]
    relations: Relations = {
        (first, second): Deformation(bool(checkpoint["relations"]["bends"][first, second]), settings)
        for first, second in np.argwhere(
            np.triu(checkpoint["relations"]["actions"] == LEGACY_DEFORM_ACTION)
        ).tolist()
    }
    donors = checkpoint.get("donors", {"directions": np.empty((0, 2), int)})
    for domain_without_part, domain_with_part in np.unique(donors["directions"], axis=0).tolist():
        rows = np.flatnonzero((donors["directions"] == [domain_without_part, domain_with_part]).all(1))
        whole_shapes = {str(row): Shape(donors["clouds"][row].astype(float)) for row in rows}
        bodies = {
            name: Shape(cloud.vertices[~donors["parts"][int(name)]]) for name, cloud in whole_shapes.items()
        }
        domains = {
            domain: Domain(
                {
                    name: Surface(Shape(Frame.from_shape(shape).normalize(shape.vertices)))
                    for name, shape in shapes.items()
                },
                marks={},
            )
            for domain, shapes in ((domain_with_part, whole_shapes), (domain_without_part, bodies))
        }
        relations |= find_relations(translate, domains, settings)
    return relations
