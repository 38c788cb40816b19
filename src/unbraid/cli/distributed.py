"""Connecting the processes of a distributed job, using the flags or SLURM."""

import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from unbraid.errors import InputError, TrainingError

HEARTBEAT_SECONDS = 40
LOOPBACK = ("localhost", "127.", "[::1]")


def process_count(coordinator: str | None, processes: int | None, process_id: int | None) -> int:
    if processes == 1 and not process_id:
        return 1
    if (coordinator, processes, process_id) == (None, None, None):
        # SLURM_STEP_NODELIST is set in the tasks that srun starts, but not in a batch script.
        return int(os.environ.get("SLURM_NTASKS", 1)) if "SLURM_STEP_NODELIST" in os.environ else 1
    if coordinator is None or processes is None or process_id is None:
        raise InputError("Give --coordinator, --processes and --process-id together.")
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"--coordinator needs the HOST:PORT of process 0, not {coordinator!r}.")
    if process_id >= processes:
        raise InputError(f"--process-id counts from 0, so it must be less than {processes}.")
    return processes


def slurm_devices() -> list[int] | None:
    """Returns this task's share of the GPUs that it sees, or None if it sees none.

    JAX would take only the one whose index is the task's number, which a bound task cannot see.
    """
    env = os.environ
    if not (visible := len(re.findall("[^,]+", env.get("CUDA_VISIBLE_DEVICES", "")))):
        return None
    # These read like "a100:2", and like "2(x3),1" for three nodes of two tasks and one of one.
    asked = env.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]
    tasks = re.findall(r"(?:^|,)(\d+)", env.get("SLURM_STEP_TASKS_PER_NODE", "1"))
    share = min(int(asked) if asked.isdecimal() else visible // max(map(int, tasks)), visible) or 1
    first = int(env.get("SLURM_LOCALID", 0)) % (visible // share) * share
    return list(range(first, first + share))


@contextmanager
def join_processes(
    coordinator: str | None, processes: int, process_id: int | None
) -> Iterator[bool]:
    """Yields whether this is the process that writes the run."""
    if processes == 1:
        yield True
        return
    import jax

    from unbraid.training.devices import is_lost_peer

    # JAX's preemption service would catch SIGTERM and keep running.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        None if coordinator or "JAX_LOCAL_DEVICE_IDS" in os.environ else slurm_devices(),
        cluster_detection_method="deactivate" if coordinator else "slurm",
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        # By default, JAX listens on every interface.
        coordinator_bind_address=coordinator if str(coordinator).startswith(LOOPBACK) else None,
    )
    try:
        yield jax.process_index() == 0
    except (InputError, TrainingError) as error:
        _exit_now(f"Error: {error}", 2 if isinstance(error, InputError) else 1)
    except (KeyboardInterrupt, SystemExit) as stop:
        _exit_now("", getattr(stop, "code", 130))
    except Exception as error:
        if not is_lost_peer(error):
            _exit_now(traceback.format_exc(), 1)
        _exit_now(
            f"Error: another process has stopped, or cannot be reached ({str(error)[:200]}). The "
            "last checkpoint is kept: start them all again with --resume.",
            1,
        )


def _exit_now(message: str, code: int) -> NoReturn:
    """Skips the normal exit, in which JAX might wait forever for the other processes."""
    print(message, file=sys.stderr, flush=True)
    os._exit(code)
