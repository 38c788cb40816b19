"""Two CPU processes on loopback."""

import os
import socket
import subprocess
import time

import brief
import numpy as np
import onnxruntime
import pytest
import synthetic

import unbraid
import unbraid.api.plan
from unbraid.cli.distributed import process_count, slurm_devices
from unbraid.data.chunks import shard_trajectories
from unbraid.storage.manifest import CHECKPOINT

JOB = {"styles": 1, "steps": 100, "settings": {"hidden": (32, 32)}, "progress": False}


class SecondOfTwo:
    count, index = 2, 1


def test_shards_are_consecutive_episodes_with_about_as_many_steps():
    rows, episodes = np.arange(100.0), np.repeat(np.arange(6), [50, 10, 10, 10, 10, 10])
    data = unbraid.Trajectories.from_arrays(rows, rows / 7, episode_id=episodes)
    assert shard_trajectories(data, SecondOfTwo(), data.store).episode_process.tolist() == [
        0,
        1,
        1,
        1,
        1,
        1,
    ]


def test_a_process_keeps_only_its_own_episodes():
    data, _ = synthetic.linear_styles((2, 2))
    shard = shard_trajectories(data, SecondOfTwo(), data.store)
    assert [len(column.rows.local) for column in shard.arrays] == [120] * 5
    own = shard.subset(np.array([2, 3]))
    own = own.replace(arrays=own.arrays.local_only(), peers=None)
    assert np.array_equal(own.states(), data.states()[120:])


def test_slurm_counts_only_where_srun_started_the_process(monkeypatch):
    monkeypatch.delenv("SLURM_STEP_NODELIST", raising=False)
    monkeypatch.setenv("SLURM_NTASKS", "4")
    assert process_count(None, None, None) == 1
    monkeypatch.setenv("SLURM_STEP_NODELIST", "localhost")
    assert (process_count(None, None, None), process_count(None, 1, None)) == (4, 1)


@pytest.mark.parametrize(
    ("visible", "asked", "tasks", "expected"),
    [
        ("", "", "2", None),
        ("5", "1", "2", [0]),  # The second task is bound to its own GPU.
        ("2,3", "a100:2", "2", [0, 1]),
        ("0,1,2,3", "2", "2", [2, 3]),
        ("0,1,2,3", "", "2(x3),1", [2, 3]),
        ("0", "", "4", [0]),
    ],
)
def test_a_slurm_task_takes_its_share_of_the_gpus(monkeypatch, visible, asked, tasks, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    for name, value in (("GPUS_PER_TASK", asked), ("STEP_TASKS_PER_NODE", tasks), ("LOCALID", "1")):
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert slurm_devices() == expected


@pytest.mark.parametrize("flags", [(None, 2, 0), ("localhost", 2, 0), ("localhost:1", 2, 2)])
def test_flags_that_cannot_start_a_job_are_refused(flags):
    with pytest.raises(unbraid.InputError, match=r"--coordinator|--process-id"):
        process_count(*flags)


def test_two_processes_resume_after_a_kill_and_learn_what_one_does(tmp_path):
    data, _ = synthetic.linear_styles((3, 4))
    arrays = {"observations": data.observations(), "actions": data.encoded_actions()}
    np.savez(tmp_path / "logs.npz", **arrays, episode_id=data.per_step(np.arange(7)))

    def started():
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        command = "unbraid fit logs.npz --styles 1 --steps 100 --set hidden=32,32 --resume"
        command += f" --coordinator {address} --processes 2"
        return [
            subprocess.Popen(
                [*brief.COMMAND, *command.split(), f"--process-id={at}", f"--out=run{at}"],
                cwd=tmp_path,
                stderr=subprocess.PIPE,
                text=True,
            )
            for at in (0, 1)
        ]

    first, second = started()
    while first.poll() is None and not list(tmp_path.glob(f"run0/{CHECKPOINT}/fitting-*")):
        time.sleep(0.02)
    second.kill()
    second.communicate()
    assert "--resume" in first.communicate(timeout=120)[1]
    assert first.returncode == 1

    both = started()
    said = [each.communicate(timeout=300)[1] for each in both]
    assert [each.returncode for each in both] == [0, 0], said
    assert not (tmp_path / "run1").exists()
    alone = unbraid.fit(tmp_path / "logs.npz", **JOB)
    shared = unbraid.load(tmp_path / "run0").policy(0).act(arrays["observations"])
    np.testing.assert_allclose(shared, alone.policy(0).act(arrays["observations"]), atol=0.01)


@pytest.mark.parametrize("accelerator", [False, True])
def test_two_devices_learn_what_one_does(tmp_path, monkeypatch, accelerator):
    monkeypatch.setattr("unbraid.training.devices.has_accelerator", lambda: accelerator)
    data, _ = synthetic.linear_styles((3, 4))
    arrays = {"observations": data.observations(), "actions": data.encoded_actions()}
    np.savez(tmp_path / "logs.npz", **arrays, episode_id=data.per_step(np.arange(7)))
    (tmp_path / "program.py").write_text(
        "import unbraid; from unbraid.training.devices import DataParallel; "
        "import unbraid.api.plan; "
        f"unbraid.training.devices.has_accelerator = lambda: {accelerator}; "
        "assert DataParallel.of(256).mesh.size == 2; "
        f"unbraid.fit('logs.npz', **{JOB}).export(0, 'two.onnx')"
    )
    two = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"}
    subprocess.run([*brief.COMMAND, "program.py"], cwd=tmp_path, env=two, check=True)
    unbraid.fit(tmp_path / "logs.npz", **JOB).export(0, tmp_path / "one.onnx")
    acted = [
        onnxruntime.InferenceSession(tmp_path / name).run(
            None, {"observation": arrays["observations"]}
        )[0]
        for name in ("one.onnx", "two.onnx")
    ]
    np.testing.assert_allclose(*acted, atol=0.01)
