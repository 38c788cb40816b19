"""Formatting of names and numbers for sentences and tables."""

import math

# These control characters enclose a name from the logs. The page shows such a name as code.
OPEN, CLOSE = "\x02", "\x03"


def quote(name: object) -> str:
    text = "".join(letter if letter.isprintable() else " " for letter in str(name))
    return f"{OPEN}{shorten(text, 60) or '(empty)'}{CLOSE}"


def unquote(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


def shorten(text: str, limit: int = 48) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(value: float) -> str:
    return f"{value:.0%}" if value >= 0.095 or value < 0.0005 else f"{value:.1%}"


def round_to(value: float, scale: float) -> float:
    """Rounds at the second significant digit of `scale`."""
    return round(float(value), 1 - math.floor(math.log10(scale or 1))) + 0.0


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.2f}" if abs(value) >= 0.1 or value == 0 else f"{value:.2g}"


def short_number(value: float) -> str:
    """Formats a number for a sentence, where decimals need not line up."""
    return f"{value:.3g}" if 1 <= abs(value) < 100 or value == 0 else number(value)


def with_interval(mean: float | None, interval: float | None) -> str:
    return number(mean) + ("" if interval is None else f" ± {number(interval)}")
