"""How far a stage has come: its losses, and its entry in the journal."""

import math
import time
from typing import Any, TypeVar

import jax

from unbraid.errors import InputError, TrainingError
from unbraid.training import checkpoints
from unbraid.training.devices import Processes
from unbraid.training.monitor import Monitor

State = TypeVar("State")
SAVE_SECONDS = 2.0
MAX_SAVING_SHARE = 0.02  # Of the time, where a state is large or a disk slow.


class StageProgress:
    def __init__(self, stage: str, seed: int, monitor: Monitor) -> None:
        self._stage, self._seed, self._monitor = stage, seed, monitor
        self._name = f"{stage.replace(' ', '-')}-{seed}"
        self._records: list[dict[str, Any]] = []
        self._due = time.monotonic() + SAVE_SECONDS
        self.step, self._total = 0, 0.0  # Of the losses since the last record.

    def restored(self, state: State) -> State:
        """As the journal has it, if it does."""
        if len(set(Processes().each(self._seed))) > 1:
            raise TrainingError(
                f"The processes fell out of step before '{self._stage}'. Run them on machines of "
                "one kind, with the same libraries."
            )
        if (entry := checkpoints.load_entry(self._name)) is None:
            return state
        leaves, layout = jax.tree.flatten(state)
        if [each.shape for each in leaves] != [each.shape for each in entry.arrays]:
            raise InputError(
                f"The checkpoint of '{self._stage}' does not fit this release. Resume with the "
                "one that wrote it, or start again with --overwrite."
            )
        self.step, self._total, self._records = (entry.facts[k] for k in ("step", "total", "seen"))
        for record in self._records:
            self._monitor.record(self._stage, **record)
        return jax.device_put(jax.tree.unflatten(layout, entry.arrays))

    def add(self, steps: int, total_loss: float) -> None:
        if not math.isfinite(total_loss):
            raise TrainingError(
                f"The loss of '{self._stage}' became {total_loss} between steps {self.step} and "
                f"{self.step + steps}, so training stopped. Lower the learning rate, or look for "
                "extreme values in the data."
            )
        self.step += steps
        self._total += total_loss

    def record(self, seen: dict[str, float]) -> None:
        steps = self.step - (self._records[-1]["step"] if self._records else 0)
        self._records.append({"step": self.step, "loss": self._total / steps, **seen})
        self._monitor.record(self._stage, **self._records[-1])
        self._total = 0.0

    def is_stale(self) -> bool:
        return time.monotonic() > self._due

    def save(self, state: Any) -> None:
        if checkpoints.is_saving():
            began = time.monotonic()
            facts = {"step": self.step, "total": self._total, "seen": self._records}
            checkpoints.save_entry(
                self._name, checkpoints.Entry(facts, jax.device_get(jax.tree.leaves(state)))
            )
            self._due = began + max(SAVE_SECONDS, (time.monotonic() - began) / MAX_SAVING_SHARE)
