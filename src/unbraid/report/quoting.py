"""The user's own words within the page's sentences."""

MAX_LETTERS = 60
# Around the user's own words, which the page sets as code. No name may hold them.
OPEN, CLOSE = "\x02", "\x03"


def quoted(name: object) -> str:
    text = "".join(each if each.isprintable() else " " for each in str(name))
    return f"{OPEN}{shortened(text, MAX_LETTERS) or '(empty)'}{CLOSE}"


def unquoted(text: str) -> str:
    return text.replace(OPEN, "").replace(CLOSE, "")


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
