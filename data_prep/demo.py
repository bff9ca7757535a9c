"""Pack a trained translator as the package's demo model: its weights, without optimiser or dataset.

python data_prep/demo.py runs/armchair --out ustnet_jax/demo
"""

import argparse
import dataclasses
import shutil
import tempfile
from pathlib import Path

import jax
import numpy as np

from ustnet_jax.data.generated import chairs
from ustnet_jax.editing.storage import EDITOR_FILE
from ustnet_jax.errors import UserError, handle_cli_errors
from ustnet_jax.geometry.frames import sample_normalized_points
from ustnet_jax.geometry.pose.category import Category
from ustnet_jax.training import checkpoints
from ustnet_jax.training.run_directory import Run, open_run
from ustnet_jax.translation.category import CATEGORY_FILE, build_category

CHAIR_GENERATORS = {"chairs": chairs.generate_chair, "bases": chairs.generate_chair_on_base}


def pack_run(source: Path, target: Path) -> None:
    """Copy the inference files of the run `source` to `target`. Raises `UserError` if that exists."""
    run = open_run(source)
    if target.exists():
        raise UserError(f"{target}: exists already; remove it, or choose another directory")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary_directory:
        packed_directory = Path(temporary_directory) / "run"
        step, stored_items = checkpoints.restore_checkpoint(
            run.directory / "checkpoints", {"model": None, "summary": None}
        )
        stored_items["model"] = jax.tree.map(round_weights, stored_items["model"])
        checkpoints.save_checkpoint(packed_directory / "checkpoints", step, stored_items)
        for marker in packed_directory.glob("*/*/commit_success.txt"):
            marker.write_text("")  # Orbax writes the directory's path in it, but only checks that it exists.
        for name in ("config.json", CATEGORY_FILE, EDITOR_FILE):
            shutil.copy(run.directory / name, packed_directory)
        if not run.settings["data"] and run.settings["generated"] in CHAIR_GENERATORS:
            build_basic_chair_category(run).save(packed_directory / CATEGORY_FILE)
        packed_directory.rename(target)


def round_weights(weights: np.ndarray) -> np.ndarray:
    """Round a weight matrix to float16's precision, so that the checkpoint compresses to half its size."""
    return weights.astype(np.float16).astype(weights.dtype) if weights.ndim > 1 else weights


def build_basic_chair_category(run: Run) -> Category:
    """Return the category of the run's generated chairs, with all of them in the basic style.

    With the boxy upholstered ones, a cube and half of all tables would pass for chairs.
    """
    dataset = run.load_dataset()
    generate_chair = CHAIR_GENERATORS[run.settings["generated"]]
    chair_shapes = (
        generate_chair(int(seed), domain, style="basic", is_fused=False)
        for seed, domain in zip(dataset.names, dataset.domains, strict=True)
    )
    clouds = [sample_normalized_points(shape, dataset.points.shape[1], "y")[0] for shape in chair_shapes]
    return build_category(dataclasses.replace(dataset, points=np.stack(clouds)))


def main(arguments: list[str] | None = None) -> None:
    """Pack the run that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args(arguments)
    with handle_cli_errors():
        pack_run(options.run, options.out)


if __name__ == "__main__":
    main()
