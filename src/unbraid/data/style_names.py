"""Validates the user's names for styles, and looks styles up by name."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from unbraid.errors import InputError, abridged

RESERVED = ("best", "switch")
MAX_LETTERS = 100
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def name_key(name: str) -> str:
    """Normalises a name, so that comparisons ignore letter case and extra spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def why_invalid_name(name: str) -> str | None:
    if NUMBER.fullmatch(name_key(name)):
        return "it is a number"
    if name_key(name) in RESERVED:
        return "that word already names a policy"
    if len(name) > MAX_LETTERS:
        return f"it has more than {MAX_LETTERS} letters"
    if any(unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") for char in name):
        return "it contains a control character"
    return None


def number_of(style: Any, count: int, names: Sequence[str], others: str = "") -> int:
    """Resolves a style's number or name. `others` lists more choices in the error message."""
    if isinstance(style, Integral) and 0 <= int(style) < count:
        return int(style)
    numbers = {name_key(name): number for number, name in enumerate(names) if name}
    if isinstance(style, str) and name_key(style) in numbers:
        return numbers[name_key(style)]
    named = f" or a name ({abridged([name for name in names if name])})" if numbers else ""
    raise InputError(
        f"There is no style {style!r}. Choose a number from 0 to {count - 1}{named}{others}."
    )


def by_number(given: Mapping[Any, Any], count: int, names: Sequence[str]) -> dict[int, Any]:
    numbered: dict[int, Any] = {}
    for style, value in given.items():
        if (number := number_of(style, count, names)) in numbered:
            raise InputError(f"Style {number} is given twice, once as {style!r}. Give it once.")
        numbered[number] = value
    return numbered


def rename_styles(names: Sequence[str], count: int, changes: Any) -> tuple[str, ...]:
    """Returns `names` with `changes` applied. An empty string removes a name."""
    if not isinstance(changes, Mapping):
        raise InputError('Give a name for each style to be named, such as {0: "hunter"}.')
    new = list(names or [""] * count)
    for style, name in by_number(changes, count, names).items():
        fault = why_invalid_name(name.strip()) if isinstance(name, str) else "it is not a string"
        if fault:
            raise InputError(f"Style {style} cannot be named {name!r}: {fault}. Choose another.")
        new[style] = name.strip()
    firsts: dict[str, int] = {}
    for style, name in enumerate(new):
        if name and (first := firsts.setdefault(name_key(name), style)) != style:
            raise InputError(
                f"Styles {first} and {style} would both be named {name!r}. Give each its own name."
            )
    return tuple(new) if any(new) else ()
