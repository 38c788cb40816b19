"""`segments.csv`: which style plays from which step to which."""

from collections.abc import Iterable, Sequence

from unbraid.data.timeline import Segments
from unbraid.storage.episodes import csv_of, name_column

NAME = "segments.csv"


def segments_csv(segments: Segments, names: Sequence[str], **more: Iterable[object]) -> bytes:
    return csv_of(
        {
            "episode": segments.episode.tolist(),
            "start": segments.start.tolist(),
            "stop": segments.stop.tolist(),
            "style": segments.style.tolist(),
            "confidence": (f"{value:.4f}" for value in segments.confidence),
            **more,
            **name_column(segments.style.tolist(), names),
        }
    )
