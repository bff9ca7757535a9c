"""Blender's convention for duplicate names: "Arm", "Arm.001", "Arm.002" and so on."""

import itertools
import re
from collections.abc import Container

_DUPLICATE_SUFFIX = re.compile(r"\.[0-9]{3,}$")


def remove_duplicate_suffix(name: str) -> str:
    """Return `name` without a final suffix such as ".001"."""
    return _DUPLICATE_SUFFIX.sub("", name)


def create_unique_name(name: str, used_names: Container[str]) -> str:
    """Return `name`, with the lowest suffix that is needed to keep it out of `used_names`."""
    candidates = itertools.chain([name], (f"{name}.{number:03d}" for number in itertools.count(1)))
    return next(candidate for candidate in candidates if candidate not in used_names)
