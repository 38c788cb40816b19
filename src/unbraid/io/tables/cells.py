"""From a table's cells to numbers, flags and words. Whatever is doubtful is refused."""

import re
import unicodedata
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from unbraid.data.fields import first_not_flag
from unbraid.data.stores.array_store import current_store
from unbraid.errors import InputError
from unbraid.io.tables.spill import taken

Column: TypeAlias = pa.ChunkedArray

SAMPLE_ROWS = 2000
NO_WORD = ("", "null")
NOT_AVAILABLE = ("na", "n/a", "#n/a", "<na>", "<null>")
NO_NUMBER = (*NO_WORD, "none", *NOT_AVAILABLE)
YES, NO = ("true", "yes", "y", "t", "1", "1.0"), ("false", "no", "n", "f", "0", "0.0")
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)$"
LIKE_A_NUMBER = re.compile(r"[-+−(\s$€£]*[.,]?\d[\d\s.,']*([eE][+-]?\d+)?[-)%\s$€£]*")
WITH_COMMA = re.compile(r"[+−-]?\d*,\d+([eE][+-]?\d+)?")
THOUSANDS = re.compile(r"[+−-]?[1-9]\d{0,2},\d{3}")
DATE = re.compile(
    r"(\d{1,4}[-/. ](\d{1,2}|[A-Za-z]{3,9})[-/. ]\d{2,4}\b|\d{4}-\d\d-|\d{8}T\d{4}"
    r"|(.* )?\d\d?:\d\d|(\w+, )?[A-Za-z]{3,9}\.? \d\d?, \d{4}).*"
)
FRACTION = re.compile(r"\d\.\d")


@dataclass(frozen=True)
class DecimalMark:
    mark: str
    given: bool  # Only then may the other mark group thousands.


def is_text(column: Column) -> bool:
    return pa.types.is_string(column.type) or pa.types.is_large_string(column.type)


def is_list(column: Column) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_bytes(column: Column) -> bool:
    return pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type)


def is_time(column: Column) -> bool:
    texts = _sample(column)
    return pa.types.is_temporal(column.type) or (
        bool(texts) and all(DATE.fullmatch(text) for text in texts)
    )


def is_bracketed(column: Column) -> bool:
    """Lists written as text, as pandas does to arrays in a CSV."""
    texts = _sample(column)
    return bool(texts) and all(text[0] in "[(" and text[-1] in "])" for text in texts)


def holds_words(column: Column) -> bool:
    """Text of which under a fifth looks like numbers. Any more, and the rest is their fault."""
    texts = [text for text in _sample(column) if text.casefold() not in NO_NUMBER]
    if not texts or is_bracketed(column):
        return False
    numbers = sum(
        bool(LIKE_A_NUMBER.fullmatch(text)) or text.casefold() in ("true", "false", "nan")
        for text in texts
    )
    # Such as `Vector2(1.5, 2)` or `1.5 m/s`.
    wrapped = sum(bool(FRACTION.search(text)) for text in texts)
    return numbers < len(texts) / 5 and wrapped <= len(texts) / 2


def decimal_mark(table: pa.Table, given: str | None) -> DecimalMark:
    """One for the whole table, which holds the columns that are meant to be numbers."""
    if given:
        return DecimalMark(given, True)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    commas = [
        (name, text)
        for name, column in columns.items()
        for text in _sample(column)
        if WITH_COMMA.fullmatch(text)
    ]
    if not commas:
        return DecimalMark(".", False)
    points = any(pa.types.is_floating(column.type) for column in columns.values())
    if points or all(THOUSANDS.fullmatch(text) for _, text in commas):
        raise InputError(
            f"{commas[0][0]} holds {commas[0][1]!r}, and the table leaves open whether the comma "
            "marks decimals or thousands. Name the decimal mark: --decimal , or --decimal ."
        )
    return DecimalMark(",", False)


def numbers_of(
    name: str, column: Column, decimal: DecimalMark, gaps: tuple[str, ...] | None = None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Numbers, a row per step, and which rows are empty. Those are refused unless `gaps` is given.

    `gaps` are further texts that stand for an empty cell.
    """
    if is_text(column):
        column = _parsed(name, column, decimal, gaps or ())
    empty = None
    if column.null_count:
        empty = column.is_null().to_numpy()
        if gaps is None or empty.all():
            raise _empty(name, int(empty.argmax()))
        first = int(empty.argmin())
        column = (
            column.take(np.where(empty, first, np.arange(len(empty))))
            if pa.types.is_nested(column.type)
            else column.fill_null(column[first])
        )
    return listed_numbers(name, column), empty


def listed_numbers(name: str, column: Column) -> np.ndarray:
    """An array with an axis for each level of lists, from a column without empty rows."""
    shape = _listed(name, column[:1], 0, ()).shape[1:]
    return current_store().filled(
        len(column), lambda at: _listed(name, column[at], at.start, shape)
    )


def _listed(name: str, column: Column, start: int, like: tuple[int, ...]) -> np.ndarray:
    """The rows from `start`, which must be `like` the first row."""
    shape = [len(column)]
    while is_list(column) and len(column):
        sizes = pc.list_value_length(column).to_numpy()
        size = like[len(shape) - 1] if like else sizes[0]
        if (odd := sizes != size).any() or not size:
            raise InputError(
                f"{name} has {sizes[odd.argmax()]} values at row "
                f"{start + odd.argmax() * shape[0] // len(sizes)}, but {size} at row 0. Give every "
                "row the same number, at least one."
            )
        shape.append(int(size))
        column = pc.list_flatten(column)
        if column.null_count:
            row = int(column.is_null().to_numpy().argmax()) * shape[0] // len(column)
            raise _empty(name, start + row)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.float64())
    values = column.to_numpy()
    if values.dtype.kind not in "biuf":
        raise InputError(
            f"{name} holds {column.type}, not numbers. Convert it, or pass "
            f"--column '{name}=ignore'."
        )
    return values.reshape(shape)


def flags_of(name: str, column: Column) -> np.ndarray:
    """An empty cell is a flag that is down."""
    if is_list(column) or is_bracketed(column):
        values = numbers_of(name, column, DecimalMark(".", False))[0]
    elif is_text(column):
        positions, texts = _encoded(column)
        meanings = {"": 0, "null": 0} | dict.fromkeys(NO, 0) | dict.fromkeys(YES, 1)
        known = np.array([meanings.get(each.casefold().replace(",", "."), 2) for each in texts])
        values = current_store().taken(known.astype(np.int8), positions)
    else:
        values = current_store().filled(
            len(column), lambda at: column[at].cast(pa.float64()).fill_null(0).to_numpy()
        )
    if place := first_not_flag(values):
        raise InputError(
            f"{name} must be true or false (or 1 or 0), but is {column[place[0]].as_py()!r} at row "
            f"{place[0]} (counted from 0). Correct it, or name its role: --column '{name}=ROLE'."
        )
    return current_store().copied(values, bool).reshape(len(values), -1)


def scores_of(name: str, column: Column, decimal: DecimalMark) -> np.ndarray:
    if is_list(column) or is_bracketed(column):
        raise InputError(f"{name} holds lists. Give each episode one number.")
    if holds_words(column):
        return flags_of(name, column)[:, 0].astype(float)
    return numbers_of(name, column, decimal)[0].astype(float).reshape(len(column))


def words_of(
    column: Column, fold: bool, gaps: tuple[str, ...] = ()
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Each row's position in the sorted words, those, and the spellings that `fold` gave up.

    To fold is to take `Left` and `left.` as the commonest spelling. Single letters are keys on a
    keyboard, and keep their case. `gaps` are further texts that stand for an empty cell.
    """
    positions, texts = _encoded(column)
    texts = ["" if text.casefold() in (*NO_WORD, *gaps) else text for text in texts]
    counts = np.bincount(positions, minlength=len(texts))
    keys = [text.casefold().rstrip(".") if fold and len(text) > 1 else text for text in texts]
    commonest = {keys[at]: texts[at] for at in np.argsort(counts, kind="stable")}
    spelled = [commonest[key] for key in keys]
    words = sorted({word for word, count in zip(spelled, counts, strict=True) if count})
    places = {word: at for at, word in enumerate(words)}
    changed = [f"{old!r} as {new!r}" for old, new in zip(texts, spelled, strict=True) if old != new]
    numbers = np.array([places.get(word, 0) for word in spelled])
    return current_store().taken(numbers, positions), tuple(words), changed


def ids_of(column: Column) -> tuple[np.ndarray, list[str]]:
    """Each row's position among the distinct ids, and those. An empty cell is the id ''."""
    positions, texts = _encoded(column)
    ids = ["" if text.casefold() in (*NOT_AVAILABLE, "nan") else plain_id(text) for text in texts]
    distinct, inverse = np.unique(ids, return_inverse=True)
    return current_store().taken(inverse, positions), distinct.tolist()


def plain_id(text: str | None) -> str:
    """Without the `.0` that a spreadsheet or a float column adds."""
    return re.sub(r"^([+-]?\d+)[.,]0+$", r"\1", (text or "").strip())


def as_strings(column: Column) -> Column:
    if is_list(column) or is_bytes(column):
        texts = [None if each is None else str(each) for each in column.to_pylist()]
        return pa.chunked_array([texts], pa.string())
    return column if is_text(column) else column.cast(pa.string())


def _encoded(column: Column) -> tuple[np.ndarray, list[str]]:
    distinct = column.unique()
    positions = current_store().filled(
        len(column), lambda at: pc.index_in(column[at], distinct).to_numpy().astype(np.intp)
    )
    texts = as_strings(pa.chunked_array([distinct])).to_pylist()
    cleaned = [unicodedata.normalize("NFKC", text or "").strip() for text in texts]
    return positions, cleaned


def _sample(column: Column) -> list[str]:
    if not is_text(column):
        return []
    column = column.drop_null()
    if not len(column):
        return []
    rows = np.unique(np.linspace(0, len(column), SAMPLE_ROWS, False).astype(int))[: len(column)]
    return [text.strip() for text in taken(column, rows).to_pylist() if text.strip()]


def _parsed(name: str, column: Column, decimal: DecimalMark, gaps: tuple[str, ...]) -> Column:
    texts = pc.utf8_lower(pc.utf8_trim_whitespace(column))
    nothing = pa.array([each.casefold() for each in (*NO_NUMBER, *gaps)], texts.type)
    texts = pc.if_else(pc.is_in(texts, nothing), None, texts)
    if is_bracketed(column):
        return _parsed_lists(name, column, texts, decimal)
    texts = pc.replace_substring(texts, "−", "-")
    if decimal.given:
        other = "," if decimal.mark == "." else "."
        between = f"[{other} '\u00a0\u202f]"
        grouped = rf"^[+-]?[1-9]\d{{0,2}}({between}\d{{3}})+([{decimal.mark}]\d*)?$"
        joined = pc.replace_substring_regex(texts, between, "")
        texts = pc.if_else(pc.match_substring_regex(texts, grouped), joined, texts)
    if decimal.mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
    try:
        return texts.cast(pa.float64())
    except pa.ArrowInvalid:
        for word, digit in (("true", "1"), ("false", "0")):
            texts = pc.if_else(pc.equal(texts, word), digit, texts)
    row = pc.index(pc.match_substring_regex(texts, NUMBER), False).as_py()
    if row < 0:
        return pc.utf8_ltrim(texts, "+").cast(pa.float64())
    text = column[row].as_py()
    grouping = not decimal.given and re.fullmatch(r"[+-]?\d+([.,\s']\d+)+", text)
    remedy = "Name the decimal mark with --decimal , or --decimal ." if grouping else "Correct it."
    raise InputError(
        f"{name} is {text[:40]!r} at row {row} (counted from 0), which is not a number. {remedy} "
        f"If it is no column of numbers, give it a role with --column '{name}=ROLE'."
    )


def _parsed_lists(name: str, column: Column, texts: Column, decimal: DecimalMark) -> Column:
    def has(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(texts, pattern)).as_py())

    if has(r"\d,\d") and has(r"\d(, |;| )\s*[-\d]"):
        # As C# writes a vector where commas mark decimals: (1,5, 2,0).
        texts = pc.replace_substring_regex(texts, r"(\d),(\d)", r"\1.\2")
    elif decimal.mark == "," and has(r"\d,\d") and not has(r"\."):
        raise InputError(
            f"in {name}'s lists, a comma could mark decimals or part the values. Put a space "
            "between the values, or write a column for each."
        )
    for word, digit in (("true", "1"), ("false", "0")):
        texts = pc.replace_substring(texts, word, digit)
    spaced = pc.utf8_trim_whitespace(pc.replace_substring_regex(texts, r"[\[\](),;]", " "))
    lists = pc.utf8_split_whitespace(spaced)
    row = pc.index(pc.match_substring_regex(pc.list_flatten(lists), NUMBER), False).as_py()
    if row >= 0:
        row = pc.list_parent_indices(lists)[row].as_py()
        raise InputError(
            f"{name} is {column[row].as_py()[:40]!r} at row {row} (counted from 0), which is not "
            "a whole list of numbers. Write a column for each value, or save the table as Parquet."
        )
    return lists.cast(pa.list_(pa.float64()))


def _empty(name: str, row: int) -> InputError:
    return InputError(
        f"{name} is empty or NaN at row {row} (counted from 0). Fill it in, remove that episode, "
        f"or pass --column '{name}=ignore'."
    )
