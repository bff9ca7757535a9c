"""The options of the commands that train: a config file, overrides, and the run directory."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from ustnet_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

OVERRIDE_PREFIX = "--config."
_INDEXED_NAME = re.compile(r"(?P<name>.+)\[(?P<index>-?[0-9]+)\]")


def add_config_options(parser: argparse.ArgumentParser, variants: str, required: bool = False) -> None:
    """Add `--config` and `--workdir`. The help lists `variants`; `required` applies to `--config`."""
    config = "--config FILE.py[:VARIANTS]"
    parser.usage = (
        f"%(prog)s {config if required else f'[{config}]'} [--workdir DIR] [--config.NAME=VALUE ...]"
    )
    parser.add_argument(
        "--config",
        default="",
        required=required,
        metavar="FILE.py[:VARIANTS]",
        help=f"{'' if required else 'without a file, the defaults. '}Variants, joined by commas: {variants}. "
        "--config.NAME=VALUE changes a setting, such as data, up, steps, seed or checkpoint_every",
    )
    parser.add_argument("--workdir", type=Path, metavar="DIR", help="where to train (default: under runs/)")
    parser.set_defaults(overrides={})


def split_overrides(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Separate `--config.NAME=VALUE` and `--config.NAME VALUE` from the other arguments.

    Returns:
        The values by dotted name, in order of application, and the other arguments.

    Raises:
        UserError: An override has no value.
    """
    overrides = {}
    other_arguments = []
    argument_iterator = iter(arguments)
    for argument in argument_iterator:
        if not argument.startswith(OVERRIDE_PREFIX):
            other_arguments.append(argument)
            continue
        name, equals_sign, value = argument.removeprefix(OVERRIDE_PREFIX).partition("=")
        if not equals_sign:
            value = next(argument_iterator, None)
            if value is None or value.startswith("--"):
                raise UserError(f"{argument} needs a value, as in {argument}=VALUE")
        overrides.pop(name, None)  # Overrides apply in order, so a repeated name moves to the end.
        overrides[name] = value
    return overrides, other_arguments


def split_config_argument(options: argparse.Namespace) -> tuple[str, str]:
    """Split `--config FILE.py:VARIANTS` into the file and the variants. Either may be empty."""
    file, colon, variants = options.config.rpartition(":")
    return (options.config, "") if not colon or variants.endswith(".py") else (file, variants)


def read_config(options: argparse.Namespace, *name_parts: str) -> tuple["ConfigDict", Path]:
    """Build the config that `options` describe.

    Args:
        options: The parsed options of `add_config_options`.
        name_parts: Further words for the default directory's name.

    Returns:
        The config, and `--workdir` or else a directory under `runs/` that is named after the options.

    Raises:
        UserError: The config file, a variant or an override is invalid.
    """
    from ustnet_jax.config import apply_overrides, read_config_file
    from ustnet_jax.translation.config import translation_config

    file, variants = split_config_argument(options)
    overrides = options.overrides
    if overrides.get("data") == "":
        raise UserError("--config.data is empty; give a directory or .npz file, or leave the option out")
    config = read_config_file(Path(file), variants) if file else translation_config(variants)
    for name, value in overrides.items():
        apply_overrides(config, _expand_indexed_override(config, name, value))

    name_components = [
        Path(file).stem or "translation",
        *name_parts,
        *sorted(filter(None, variants.split(","))),
    ]
    if "data" in overrides:
        name_components.append(Path(overrides["data"]).resolve().name.removesuffix(".npz"))
    if "seed" in overrides:
        name_components.append(f"seed{overrides['seed']}")
    return config, options.workdir or Path("runs", "-".join(name_components))


def _expand_indexed_override(config: "ConfigDict", name: str, value: str) -> dict[str, object]:
    """Convert `NAME[INDEX]=VALUE` to an override of the whole tuple `NAME`. Other overrides are unchanged."""
    from ustnet_jax.config import flatten_config

    match = _INDEXED_NAME.fullmatch(name)
    if not match:
        return {name: value}
    setting = match["name"]
    current_value = flatten_config(config).get(setting)
    if current_value is None:
        return {setting: value}  # `apply_overrides` reports the unknown name, with a suggestion.
    if not isinstance(current_value, tuple):
        raise UserError(
            f"{OVERRIDE_PREFIX}{name}: {setting} is {current_value!r}, not a tuple; leave out the index"
        )
    elements = list(current_value)
    try:
        elements[int(match["index"])] = int(value)
    except IndexError:
        raise UserError(
            f"{OVERRIDE_PREFIX}{name}: the index is out of range, as {setting} is {current_value}"
        ) from None
    except ValueError:
        raise UserError(f"{OVERRIDE_PREFIX}{name}={value}: needs a whole number") from None
    return {setting: tuple(elements)}
