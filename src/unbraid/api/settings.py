"""Parsing and validating the settings of clusterers and learners."""

import difflib
import tomllib
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from unbraid.data.options import convert_option
from unbraid.errors import InputError
from unbraid.training.setting_types import Hidden

Settings = TypeVar("Settings", bound=Struct)


def require_choice(kind: str, name: object, choices: Collection[str]) -> str:
    if not isinstance(name, str) or name not in choices:
        raise InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(choices)}.")
    return name


def build(kind: type[Settings], values: Mapping[str, Any], prefix: str = "") -> Settings:
    """Returns a `kind` whose fields are read from the keys `prefix + field` of `values`."""
    fields = {}
    for field in msgspec.structs.fields(kind):
        if (key := prefix + field.name) in values:
            value = values[key]
            if _is_tuple(field) and isinstance(value, str | int):
                value = [part.strip() for part in str(value).strip("[]()").split(",") if part]
            fields[field.name] = convert_option(f"The setting {key}", value, field.type)
        elif field.required:
            raise InputError(f"The setting {key} has no default. Give it: --set {key}=VALUE.")
    try:
        msgspec.json.encode(built := kind(**fields))
    except ValueError as error:
        raise InputError(f"{kind.__name__} refuses its settings: {error}") from None
    except TypeError as error:
        raise InputError(
            f"The settings of {kind.__name__} cannot be stored as JSON ({error})."
        ) from None
    return built


def _is_tuple(field: msgspec.structs.FieldInfo) -> bool:
    return isinstance(field.default, tuple) or field.type == Hidden | None


def setting_names(kind: type[Struct], prefix: str = "") -> list[str]:
    return [prefix + name for name in kind.__struct_fields__]


def former_names(kind: type[Struct], prefix: str = "") -> dict[str, str]:
    """Maps each renamed setting's former name, which runs still store, to its current name."""
    fields = msgspec.structs.fields(kind)
    return {prefix + f.encode_name: prefix + f.name for f in fields if f.encode_name != f.name}


def rename_keys(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {names.get(key, key): value for key, value in values.items()}


def require_known(keys: Iterable[str], known: list[str], owners: str) -> None:
    for key in keys:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Settings: {', '.join(known)}."
            raise InputError(f"{key!r} is not a setting of {owners}. {hint}")


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """`{"em": {"rank": 4}}` becomes `{"em.rank": 4}`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def read_config(path: Path) -> dict[str, Any]:
    try:
        return flatten(tomllib.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: cannot be read as TOML in UTF-8 ({error}).") from None
