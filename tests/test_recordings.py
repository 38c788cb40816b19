"""Reading what Unity and Godot record."""

import json

import numpy as np
import pytest
import recordings
from hypothesis import given
from hypothesis import strategies as st
from recordings import camera, demo, record, vector

import unbraid
from unbraid.data.options import ReadOptions
from unbraid.io.readers import read_with_log


def log_of(path, **options):
    return read_with_log([path], ReadOptions.of(**options))[1]


def counting(path, older=False):
    """Record n sees n, holds the action n + 10, and pays n + 100. Records 2 and 5 close."""
    ends = {2: "over", 5: "clock"}
    records = [
        record([vector([n])], [n + 10], (), n + 100, ends.get(n), older=older) for n in range(8)
    ]
    return demo(path, records, 1, older=older)


@pytest.mark.parametrize("older", [False, True])
@pytest.mark.parametrize(
    ("pairing", "rows", "later", "lengths"),
    [
        ("next", [0, 1, 3, 4, 6], 1, [2, 2, 1]),
        ("same", [0, 1, 3, 4, 6], 0, [2, 2, 1]),
        ("mlagents", range(7), 0, [2, 3, 2]),
    ],
)
def test_each_pairing(tmp_path, older, pairing, rows, later, lengths):
    log, rows = log_of(counting(tmp_path / "a.demo", older), pairing=pairing), np.array(rows)
    assert log.observations[0].values.ravel().tolist() == rows.tolist()
    assert log.actions[0].values.ravel().tolist() == (rows + 10 + later).tolist()
    assert log.rewards.tolist() == (rows + 101).tolist()
    assert log.observations[0].final.ravel().tolist() == [2, 5, 7]
    assert (log.lengths.tolist(), log.terminated.tolist()) == (lengths, [True, False, False])


@pytest.mark.parametrize(("pairing", "delay"), [("same", 0), ("next", 1)])
def test_a_fit_finds_the_pairing_where_nothing_marks_it(tmp_path, pairing, delay):
    seen = np.random.default_rng(0).normal(size=60)
    records = [record([vector([s])], [a]) for s, a in zip(seen, np.roll(seen, delay), strict=True)]
    assert (
        unbraid.read(demo(tmp_path / "a.demo", records, 1))
        .notes[0]
        .startswith(f"Pairing {pairing}")
    )


def test_the_recorder_loses_each_episodes_last_action(tmp_path):
    log = log_of(recordings.unity(tmp_path / "a.demo"))
    truth = np.vstack([done for _, done in recordings.played()])
    assert np.array_equal(log.action_known, np.arange(len(truth)) % 20 < 19)
    found = np.hstack([each.values for each in log.actions])
    np.testing.assert_allclose(found[log.action_known], truth[log.action_known], atol=1e-6)


def test_masks_are_turned_round_and_a_folder_may_lack_some(tmp_path):
    def write(name, forbidden):
        records = [
            record([vector([n])], ids=[n % 2, 1 - n % 2], forbidden=forbidden) for n in range(4)
        ]
        demo(tmp_path / name, records, branches=[3, 2])

    write("a.demo", [1, 0, 1, 0, 0])
    write("b.demo", [])
    (tmp_path / "a.demo.meta").touch()
    demo(tmp_path / "0.demo", [], branches=[3, 2])
    data = unbraid.read(tmp_path, pairing="same")
    assert data.masks[:, :3].tolist() == [[1, 1, 0], [0, 1, 0], [1, 1, 0], *[[1, 1, 1]] * 3]
    assert (data.action_kind, data.episode_ids) == ("multi-discrete", ["a", "b"])
    assert "2 actions are forbidden" in " ".join(data.notes)
    assert "Left out: 0.demo" in " ".join(data.notes)
    assert ".meta" not in " ".join(data.notes)
    counting(tmp_path / "c.demo")
    with pytest.raises(unbraid.InputError, match="cannot be joined"):
        unbraid.read(tmp_path)


@pytest.mark.parametrize(
    ("count", "shape", "channel_map", "expected"),
    [
        (3, (3, 32, 40), (), lambda planes: planes),
        (3, (32, 40, 3), (), lambda planes: planes),
        (3, (1, 32, 40), (), lambda planes: planes.mean(0, keepdims=True)),
        (6, (4, 32, 40), (0, 1, 2, 3, -1, -1), lambda planes: planes[:4]),
        (6, (2, 32, 40), (0, 0, 0, 1, 1, 1), lambda planes: planes.reshape(2, 3, 32, 40).mean(1)),
    ],
)
def test_cameras(tmp_path, count, shape, channel_map, expected):
    planes = np.random.default_rng(0).integers(0, 256, (count, 32, 40), np.uint8)
    records = [record([camera(planes, shape, channel_map), vector([1])], [n]) for n in range(3)]
    image, _ = log_of(demo(tmp_path / "a.demo", records, 1)).observations
    assert image.image
    np.testing.assert_allclose(image.values[1], expected(planes / 255), atol=1e-6)


@given(st.integers(45, 300))
def test_the_error_for_a_truncated_file_names_the_record(tmp_path_factory, size):
    path = counting(tmp_path_factory.mktemp("cut") / "a.demo")
    content = path.read_bytes()[:-5]
    path.write_bytes(content[: min(size, len(content))])
    with pytest.raises(unbraid.InputError, match=r"record \d"):
        unbraid.read(path)


@pytest.mark.parametrize(
    "damaged",
    [
        b"\xff\xff\xff",
        b"",
        record([vector([1, 2])], ids=[0]),
        record([vector([np.nan])], ids=[0]),
        record([vector([1])], ids=[2]),
        record([vector([1])]),
        record([vector([1])], ids=[0], forbidden=[0]),
        record([vector([1])], ids=[0]) + recordings.field(3, 1),
        record([recordings.field(1, recordings.ints([3, 9, 9])) + recordings.field(2, 1)], ids=[0]),
    ],
)
def test_a_damaged_record_is_named(tmp_path, cli, damaged):
    sound = record([vector([1])], ids=[1])
    said = cli("inspect", demo(tmp_path / "a.demo", [sound, sound, damaged, sound], branches=[2]))
    assert said.code == 2
    assert "a.demo: record 2 of 4" in said.err


def test_a_header_cannot_claim_more_than_there_is(tmp_path):
    path = demo(tmp_path / "a.demo", [record([vector([1])], [0])] * 3, 1, count=2**31 - 1)
    with pytest.raises(unbraid.InputError, match="record 3 of 2147483647"):
        unbraid.read(path)


@pytest.mark.parametrize(
    ("name", "steps", "kind", "pairing"),
    [
        ("3dball", 548, "continuous", "same"),
        ("pyramids", 1741, "discrete", "next"),
        ("breakout", 2238, "hybrid", "next"),
    ],
)
def test_real_recordings(real_files, name, steps, kind, pairing):
    data = unbraid.read(real_files / f"unity/{name}.demo")
    assert (data.steps, data.action_kind) == (steps, kind)
    assert data.notes[0].startswith(f"Pairing {pairing}")


def test_godot_however_it_is_spaced(tmp_path):
    path = recordings.godot(tmp_path / "a.json")
    log, (seen, done) = log_of(path), next(recordings.played())
    assert np.array_equal(log.observations[0].values[:20], seen[:-1])
    assert np.array_equal(log.observations[0].final[0], seen[-1])
    assert np.array_equal(log.actions[0].values[:20], done)
    data = unbraid.read(path)
    assert (data.episodes, data.action_kind, data.has_rewards) == (16, "hybrid", False)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2), "utf-8-sig")
    assert unbraid.read(tmp_path).fingerprint == data.fingerprint


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[[[1],[2]],[[0]]],[[[1],", "cut short"),
        ("[[[[1],[2]],[[0],[1]]]]", "episode 0 has 2 observations and 2 actions"),
        ("[[[[1],[2]],[[0]]],[[[1],[2,3]],[[0]]]]", "episode 1, step 1"),
        ('[[[[1],["(1, 2)"]],[[0]]]]', "episode 0 is not"),
    ],
)
def test_godot_refusals(tmp_path, text, cause):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(unbraid.InputError, match=cause):
        unbraid.read(tmp_path / "a.json")
