"""`segments.csv`: which style plays from which step to which."""

import numpy as np

from unbraid.clustering.timeline import Segments
from unbraid.storage.episodes import csv_of

NAME = "segments.csv"


def segments_csv(segments: Segments, novel: np.ndarray | None = None) -> bytes:
    return csv_of(
        {
            "episode": segments.episode.tolist(),
            "start": segments.start.tolist(),
            "stop": segments.stop.tolist(),
            "style": segments.style.tolist(),
            "confidence": (f"{value:.4f}" for value in segments.confidence),
            **({} if novel is None else {"novel": novel.astype(int).tolist()}),
        }
    )
