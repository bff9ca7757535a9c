"""The keys under which a named tuple's fields are stored, so that renaming a field changes no file."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast


@dataclasses.dataclass(frozen=True)
class RecordSchema[Record]:
    """The mapping between a stored record and a named tuple.

    The stored keys are part of the file format, and never change. To rename a field, change only its value in
    `fields`. To add a field, give it a new key and an entry in `missing_values`. To remove one, delete
    its key.

    Attributes:
        record_type: the named tuple's class.
        fields: for each stored key, the name of its field.
        missing_values: by stored key, the value for a file that was written before the key was added.

    Raises:
        TypeError: if `fields` does not name each field of `record_type` exactly once.
    """

    record_type: type[Record]
    fields: Mapping[str, str]
    missing_values: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        actual = sorted(self.fields.values())
        expected = sorted(cast(Any, self.record_type)._fields)
        if actual != expected:
            raise TypeError(f"the schema of {self.record_type.__name__} has fields {actual}, not {expected}")

    def serialize(self, record: Record) -> dict[str, Any]:
        """Return the values of `record` by their stored keys."""
        return {key: getattr(record, field) for key, field in self.fields.items()}

    def deserialize(self, stored_record: Mapping[str, Any]) -> Record:
        """Build a record from its values by stored key. Other keys are ignored.

        Raises:
            KeyError: if `stored_record` lacks a key that is not in `missing_values`.
        """
        values = {**self.missing_values, **stored_record}
        return self.record_type(**{field: values[key] for key, field in self.fields.items()})
