"""From the user's names and values to a checked clusterer and learner."""

import difflib
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from unbraid.data.options import checked
from unbraid.errors import InputError

Settings = TypeVar("Settings", bound=Struct)
Choice = TypeVar("Choice")


def named(kind: str, name: object, choices: Mapping[str, Choice]) -> Choice:
    if not isinstance(name, str) or name not in choices:
        raise InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(choices)}.")
    return choices[name]


def build(kind: type[Settings], values: Mapping[str, Any], prefix: str = "") -> Settings:
    """From those of `values` that are fields of `kind`, once `prefix` is taken off."""
    fields = {}
    for field in msgspec.structs.fields(kind):
        if (key := prefix + field.name) in values:
            value = values[key]
            if isinstance(field.default, tuple) and isinstance(value, str | int):
                value = [part.strip() for part in str(value).strip("[]()").split(",") if part]
            fields[field.name] = checked(f"The setting {key}", value, field.type)
        elif field.required:
            raise InputError(f"The setting {key} has no default. Give it: --set {key}=VALUE.")
    try:
        msgspec.json.encode(built := kind(**fields))
    except ValueError as error:
        raise InputError(f"{kind.__name__} refuses its settings: {error}") from None
    except TypeError as error:
        raise InputError(
            f"A run keeps the settings of {kind.__name__} as JSON, and cannot ({error})."
        ) from None
    return built


def keys_of(kind: type[Struct], prefix: str = "") -> list[str]:
    return [prefix + name for name in kind.__struct_fields__]


def former_names(kind: type[Struct], prefix: str = "") -> dict[str, str]:
    """Maps the name that a renamed setting was released under, and is stored under, to its own."""
    fields = msgspec.structs.fields(kind)
    return {prefix + f.encode_name: prefix + f.name for f in fields if f.encode_name != f.name}


def require_known(keys: Iterable[str], known: list[str], owners: str) -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Settings: {', '.join(known)}."
            raise InputError(f"{key!r} is not a setting of {owners}. {hint}")


def flattened(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"em": {"rank": 4}}` becomes `{"em.rank": 4}`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flattened(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def from_command_line(config: Path | None, assignments: Iterable[str]) -> dict[str, Any]:
    """The file's values, overridden by each `KEY=VALUE`."""
    values = {}
    if config is not None:
        try:
            values = flattened(tomllib.loads(config.read_text("utf-8-sig")))
        except (OSError, ValueError) as error:
            raise InputError(f"{config}: cannot be read as TOML in UTF-8 ({error}).") from None
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--set needs KEY=VALUE, such as hidden=128,128, not {assignment!r}.")
        values[key.strip()] = value.strip()
    return values
