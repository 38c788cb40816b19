"""Progress bars and the record of metrics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from unbraid.errors import InputError


@dataclass
class Monitor:
    """Shows progress on `console`, if there is one, and keeps the records of `metrics.jsonl`."""

    console: Console | None = None
    records: list[dict[str, Any]] = field(default_factory=list)
    listeners: list[Callable[[dict[str, Any]], object]] = field(default_factory=list)

    @classmethod
    def of(cls, progress: bool, callback: Any = None) -> "Monitor":
        if callback is not None and not callable(callback):
            raise InputError(f"callback must be a function of one record, not {callback!r}.")
        console = Console(stderr=True) if progress else None
        return cls(console, listeners=[] if callback is None else [callback])

    def record(self, stage: str, **values: Any) -> None:
        self.records.append({"stage": stage, **values})
        for listener in self.listeners:
            listener(dict(self.records[-1]))

    def note(self, text: str) -> None:
        if self.console:
            self.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function that advances the bar by a given amount."""
        if self.console is None:
            yield lambda amount: None
            return
        columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn(), TimeElapsedColumn())
        with Progress(
            *columns, console=self.console, refresh_per_second=4, redirect_stdout=False
        ) as bars:
            task = bars.add_task(f"{title:<20}", total=total)
            yield lambda amount: bars.advance(task, amount)
