"""Configs by dotted name: reading a config file, overriding it, and checking it."""

import ast
import contextlib
import inspect
import math
import os
import runpy
import traceback
from collections.abc import Collection, Generator, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from ustnet_jax.errors import UserError, format_suggestion

AUTO = "auto"  # The default of a setting that is inferred from the shapes before training.
TYPE_DESCRIPTIONS = {
    int: "a whole number",
    float: "a number",
    tuple: "whole numbers with commas",
    bool: "True or False",
    str: "text",
}


class TrackedConfigDict(ConfigDict):
    """A ConfigDict that records which of its keys have not been assigned since `mark_as_defaults`.

    That distinguishes a default from an equal value that a variant, a config file or the caller has set.
    """

    _default_keys: frozenset[str] = frozenset()

    def mark_as_defaults(self) -> None:
        """Treat the current value of every key, in this section and below it, as a default."""
        object.__setattr__(self, "_default_keys", frozenset(self.keys()))
        for section in self.values():
            if isinstance(section, TrackedConfigDict):
                section.mark_as_defaults()

    def set_default(self, name: str, value: Any) -> None:
        """Replace the default of the setting with the dotted `name`, unless that setting is set."""
        key, _, remainder = name.partition(".")
        if remainder:
            self[key].set_default(remainder, value)
        elif key in self._default_keys:
            super().__setitem__(key, value)

    def __setitem__(self, key: str, value: Any) -> None:
        # ConfigDict requires a replacement section to have the class of the section that it replaces.
        if isinstance(value, dict | ConfigDict) and not isinstance(value, TrackedConfigDict):
            value = TrackedConfigDict(value)
        super().__setitem__(key, value)
        object.__setattr__(self, "_default_keys", self._default_keys - {key})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Keep the record through `copy.deepcopy` and `pickle`, which assign every key."""
        super().__setstate__(state)
        object.__setattr__(self, "_default_keys", state.get("_default_keys", frozenset()))


def get_unset_names(config: ConfigDict) -> set[str]:
    """List the settings that no variant, config file, flag or assignment has set.

    Args:
        config: a config or one of its sections. In a plain ConfigDict, every setting counts as set.

    Returns:
        The dotted names of those settings.
    """
    default_keys = config._default_keys if isinstance(config, TrackedConfigDict) else frozenset()
    names = set()
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            names |= {f"{key}.{name}" for name in get_unset_names(value)}
        elif key in default_keys:
            names.add(key)
    return names


def flatten_config(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the settings by dotted name, after `prefix`. Lists become tuples, undoing a JSON round trip."""
    flat_settings: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            flat_settings |= flatten_config(value, f"{prefix}{name}.")
        else:
            flat_settings[prefix + name] = tuple(value) if isinstance(value, list) else value
    return flat_settings


def unflatten_config(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert dotted names to nested dicts: the inverse of `flatten_config`."""
    nested_settings: dict[str, Any] = {}
    for name, value in settings.items():
        *section_names, key = name.split(".")
        section = nested_settings
        for section_name in section_names:
            section = section.setdefault(section_name, {})
        section[key] = value
    return nested_settings


def apply_overrides(config: ConfigDict, changes: Mapping[str, Any]) -> ConfigDict:
    """Modify `config` in place, and return it.

    Args:
        config: The config to modify.
        changes: Values by dotted name. A string is parsed as the setting's type, so it may come from a flag.

    Raises:
        UserError: A name is unknown, or a value has the wrong type.
    """
    current_settings = flatten_config(config)
    for name, value in changes.items():
        if name not in current_settings:
            raise UserError(f"unknown option --config.{name}; {format_suggestion(name, current_settings)}")
        config.update_from_flattened_dict({name: _parse_override(current_settings[name], value, name)})
    return config


def _parse_override(current_value: Any, value: Any, name: str) -> Any:
    """Convert `value` to the type of `current_value`, the value of the setting `name`."""
    if isinstance(current_value, str):
        return str(value)
    try:
        parsed_value = ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        parsed_value = None
    if isinstance(current_value, tuple):
        numbers = tuple(parsed_value) if isinstance(parsed_value, tuple | list) else (parsed_value,)
        if all(type(number) is int for number in numbers):
            return numbers
    elif type(parsed_value) in (int, type(current_value)):
        return type(current_value)(parsed_value)
    kind = TYPE_DESCRIPTIONS[type(current_value)]
    raise UserError(f"--config.{name}={value}: needs {kind}, such as {current_value}")


def build_config(
    defaults: Mapping[str, Any],
    changes: Mapping[str, Any],
    known_variants: Mapping[tuple[str, ...], Mapping[str, Any]],
    variants: str,
    base: Mapping[str, Any] | None = None,
) -> ConfigDict:
    """Build a locked config from the defaults, then the variants, and last the changes.

    Args:
        defaults: The nested default values.
        changes: The caller's overrides, by dotted name.
        known_variants: Overrides in order of application. Each applies if all its names are in `variants`.
        variants: The requested variant names, joined by commas.
        base: An experiment's own defaults. They apply at the key `()` of `known_variants`, or else first.

    Raises:
        UserError: A variant or a setting is unknown, or a value has an unsupported type.
    """
    requested_variants = set(filter(None, variants.split(",")))
    variant_names = [names[0] for names in known_variants if len(names) == 1]
    if unknown_names := requested_variants - set(variant_names):
        raise UserError(
            f"unknown variant {min(unknown_names)}; {format_suggestion(min(unknown_names), variant_names)}"
        )
    for name, value in flatten_config(defaults).items():
        if type(value) not in TYPE_DESCRIPTIONS or (
            isinstance(value, tuple) and any(type(item) is not int for item in value)
        ):
            raise UserError(
                f"the setting {name} is {value!r}; it must be {', or '.join(TYPE_DESCRIPTIONS.values())}"
            )
    config = TrackedConfigDict(defaults)
    config.mark_as_defaults()
    config.lock()
    application_order = list(known_variants)
    if () not in known_variants:
        application_order.insert(0, ())
    for names in application_order:
        if requested_variants.issuperset(names):
            apply_overrides(config, known_variants[names] if names else base or {})
    return apply_overrides(config, changes)


def require_setting(config: ConfigDict, name: str, is_valid: bool, requirement: str) -> None:
    """Unless `is_valid`, raise a `UserError` that says the setting `name` must be `requirement`."""
    if not is_valid:
        raise UserError(f"--config.{name}={flatten_config(config)[name]}: must be {requirement}")


def check_settings(
    config: ConfigDict,
    defaults: Mapping[str, Any],
    factory_name: str,
    choices: Mapping[str, Collection[str]],
    may_be_zero: Collection[str],
) -> None:
    """Validate each setting that `defaults` has.

    Args:
        config: The config to validate.
        defaults: The family's nested default values.
        factory_name: The public function that builds a complete config, for the error message.
        choices: The allowed values of the settings that are enumerations.
        may_be_zero: The integer settings whose minimum is 0 instead of 1.

    Raises:
        UserError: A setting is missing, not among its choices, or out of its type's range.
    """
    settings = flatten_config(config)
    if missing_names := flatten_config(defaults).keys() - settings.keys():
        raise UserError(f"the config has no {min(missing_names)}; start it from ustnet_jax.{factory_name}")
    for name in flatten_config(defaults):  # Settings that an extension has added are not validated.
        value = settings[name]
        if name in choices:
            require_setting(
                config, name, value in choices[name], f"one of {', '.join(map(repr, choices[name]))}"
            )
        elif isinstance(value, tuple):
            require_setting(config, name, bool(value) and min(value) > 0, "one or more positive widths")
        elif isinstance(value, int):
            minimum = 0 if name in may_be_zero else 1
            require_setting(config, name, minimum <= value < 2**31, f"from {minimum} to 2^31 - 1")
        elif isinstance(value, float):
            require_setting(config, name, 0 <= value < math.inf, "finite, and not negative")


def read_config_file(path: Path, variants: str) -> ConfigDict:
    """Run a Python file, and return the result of its `get_config()` or `get_config(variants)`.

    Raises:
        UserError: The file is missing, raises an exception, or does not return a ConfigDict.
    """
    with _run_python_file(path, "config") as names:
        if not callable(get_config := names.get("get_config")):
            raise UserError(f"{path}: defines no get_config() function")
        if inspect.signature(get_config).parameters:
            config = get_config(variants)
        elif variants:
            raise UserError(f"{path}: get_config() takes no argument, so it cannot apply :{variants}")
        else:
            config = get_config()
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: its get_config must return a ConfigDict")
    return config


def load_extension(path: str | os.PathLike[str]) -> None:
    """Run a Python file of your own, so that the generators, encoders and losses that it registers are known.

    Raises:
        UserError: if there is no such file, or it fails.
    """
    with _run_python_file(Path(path), "extension"):
        pass


@contextlib.contextmanager
def _run_python_file(path: Path, kind: str) -> Generator[dict[str, Any]]:
    """Run `path` and yield its globals. An exception, there or in the block, becomes a `UserError`."""
    if not path.is_file() or path.suffix != ".py":
        raise UserError(f"{path}: no such {kind} file; give a .py file such as configs/armchair.py")
    try:
        yield runpy.run_path(str(path))
    except UserError:
        raise
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)
        ]
        location = f" at line {lines[-1]}" if lines else ""
        raise UserError(f"{path}: failed{location} with {error!r}") from error
