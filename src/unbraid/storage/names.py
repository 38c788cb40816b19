"""Putting the styles' names into a run's files, and changing nothing else in them."""

import csv
import io
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path

import msgspec

from unbraid.data.style_names import renamed
from unbraid.errors import InputError, naming
from unbraid.storage import episodes, groups, manifest, segments
from unbraid.storage.episodes import STYLE_NAME, as_plain_text
from unbraid.storage.folder import claim, write_files


def write_names(folder: Path, checksum: str, changes: object) -> tuple[tuple[str, ...], list[str]]:
    """All the names, and the tables that were edited so much that they are left as they are.

    The manifest keeps its format version, so the release that wrote the run still opens it.
    """
    with naming(folder):
        manifest.read_manifest(folder)
    with claim(folder, overwrite=True, remedy="Try again when the folder can be written."):
        with naming(folder):
            stored = manifest.read_manifest(folder)
            if stored.weights_sha256 != checksum:
                raise InputError("it holds another run by now. Load it again.")
            names = renamed(stored.names, len(stored.styles), changes)
        files, left = {}, []
        for table in (episodes.NAME, segments.NAME, *[groups.NAME] * bool(stored.groups)):
            try:
                files[table] = _with_names((folder / table).read_bytes(), names)
            except FileNotFoundError:
                continue
            except (OSError, ValueError, IndexError, csv.Error):
                left.append(table)
        fields = msgspec.json.decode((folder / manifest.NAME).read_bytes()) | {"names": names}
        write_files(folder, files | {manifest.NAME: manifest.encode_manifest(fields)})
    return names, left


def _with_names(content: bytes, names: Sequence[str]) -> bytes:
    """By each row's own `style`, since the user may have sorted or edited the table."""
    header, *rows = csv.reader(io.StringIO(content.decode("utf-8-sig"), newline=""), strict=True)
    style, texts = header.index("style"), {str(at): as_plain_text(n) for at, n in enumerate(names)}
    place = header.index(STYLE_NAME) if STYLE_NAME in header else len(header)
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*header[:place], *[STYLE_NAME] * bool(names), *header[place + 1 :]])
    for row in filter(None, rows):
        row += [""] * (len(header) - len(row))
        own = [texts.get(row[style].strip(), "")] * bool(names)
        writer.writerow([*row[:place], *own, *row[place + 1 :]])
    return text.getvalue().encode("utf-8-sig" if content.startswith(BOM_UTF8) else "utf-8")
