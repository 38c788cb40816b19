"""Atari-HEAD's trials, written here as its other parsers describe them."""

import io
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

import unbraid

STEM = "52_RZ_2394668_Aug-10-14-52-42"
HEADER = "frame_id,episode_id,score,duration(ms),unclipped_reward,action,gaze_positions"
ROWS = [
    "RZ_2394668_1,0,0,2817,0,0,80.5,103.25,80.1,103.0",
    "RZ_2394668_2,null,null,null,null,null,null",
    *(f"RZ_2394668_{at},0,0,50,0,3" for at in range(3, 9)),
    "RZ_2394668_9,0,10,51,10,17,1.5,2.5",
    "RZ_2394668_10,1,0,49,-1,1,null",
    "RZ_2394668_11,1,0,50,0,4,",
]


def screen(level, size=(160, 210)):
    Image.new("RGB", size, (level,) * 3).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


SCREENS = {f"RZ_2394668_{at}.png": screen(10 * at) for at in range(11, 0, -1)}


def trial(folder, rows=ROWS, screens=SCREENS, stem=STEM, end="\n"):
    (folder / f"{stem}.txt").write_text("\n".join([HEADER, *rows]) + end)
    with tarfile.open(folder / f"{stem}.tar.bz2", "w:bz2") as archive:
        for name, content in screens.items():
            member = tarfile.TarInfo(f"{stem}/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return folder / f"{stem}.txt"


def test_a_trial_keeps_its_screens_actions_rewards_and_games(tmp_path):
    data = unbraid.read(trial(tmp_path))
    assert data.observation_space.shape == (84, 84)
    assert data.arrays.frames.latest[:][:, 0].tolist() == list(range(10, 120, 10))
    actions = data.action_space.decode(data.encoded_actions())[data.action_known]
    assert actions.tolist() == [0, *[3] * 6, 17, 1, 4]
    assert np.flatnonzero(~data.action_known).tolist() == [1]
    assert (data.lengths.tolist(), data.returns.tolist()) == ([9, 2], [10, -1])
    assert (data.terminated.tolist(), data.metadata["player"]) == ([True, False], ["RZ", "RZ"])


def test_an_unpacked_or_resorted_trial_is_the_same(tmp_path):
    expected = unbraid.read(trial(tmp_path)).fingerprint
    archive = tmp_path / f"{STEM}.tar.bz2"
    assert unbraid.read(archive).fingerprint == expected
    table = trial(tmp_path, sorted(ROWS))
    shutil.unpack_archive(archive, tmp_path, filter="data")
    archive.unlink()
    for source in (table, tmp_path / STEM, tmp_path):
        assert unbraid.read(source).fingerprint == expected


def test_a_folder_joins_its_trials_and_misses_none(tmp_path):
    trial(tmp_path)
    other = trial(tmp_path, stem="100_KM_1_Jan-01-10-00-00")
    assert unbraid.read(tmp_path).metadata["player"] == ["RZ", "RZ", "KM", "KM"]
    other.unlink()
    with pytest.raises(unbraid.InputError, match=f"{other.name} is missing"):
        unbraid.read(tmp_path)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"rows": [*ROWS[:8], ROWS[8][:24]], "end": ""}, "cut short, and 2 screens"),
        ({"rows": [*ROWS, "RZ_2394668_12,1,0,50,0,4"]}, "missing, the first being RZ_2394668_12"),
        ({"rows": [*ROWS, ROWS[3]]}, "'RZ_2394668_4' appears in more than one row"),
        ({"rows": ["RZ_2394668_1,0,0,50,0,18"]}, "line 2 is 18"),
        ({"rows": ["RZ_2394668_1,nan,0,50,0,1"]}, "line 2 needs"),
        ({"rows": ["RZ_2394668_1,0,0,50"]}, "line 2 needs"),
        ({"screens": {"RZ_2394668_1.png": screen(0, (84, 84))}}, "84 × 84, and not 210 × 160"),
        ({"screens": {"RZ_2394668_1.png": bytes(2**20 + 1)}}, "exceeds 1 MiB"),
        ({"screens": {"x" * 2**22: b""}}, "exceeds 1 MiB"),
    ],
)
def test_what_does_not_fit_is_refused(fault, message, tmp_path):
    with pytest.raises(unbraid.InputError, match=message):
        unbraid.read(trial(tmp_path, **fault))


def test_a_truncated_archive_is_named(tmp_path):
    table, archive = trial(tmp_path), tmp_path / f"{STEM}.tar.bz2"
    archive.write_bytes(archive.read_bytes()[:-6])
    with pytest.raises(unbraid.InputError, match=r"tar\.bz2 cannot be read"):
        unbraid.read(table)
