"""Evaluating, labelling, selecting from and reporting on one run, as a user would."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import synthetic
from kinds import untrained
from PIL import Image
from playwright.sync_api import sync_playwright

import unbraid
from unbraid.envs.grid import record_grid
from unbraid.envs.grid_terms import GRID_VOCABULARY
from unbraid.evaluation.statistics import adjusted_rand_index
from unbraid.evaluation.video import animations
from unbraid.report.sentences import summarise_styles
from unbraid.report.step_features import StepSample

pytestmark = pytest.mark.training(steps=40)

SCRIPT, FORMULA = "<script>alert(1)</script>", "=1+1"
QUICK = {"steps": 200, "settings": {"hidden": (32, 32), "batch_size": 64}, "progress": False}


def write_log(path, gains, seed):
    """Each episode brakes by its gain, but only when it is fast. Braking is paid."""
    rng = np.random.default_rng(seed)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(
            ["episode", "speed", SCRIPT, "action_brake", "reward", "player", f"meta_{SCRIPT}"]
        )
        for episode, gain in enumerate(gains):
            for speed, other in rng.normal(size=(rng.integers(30, 50), 2)):
                brake = gain * (speed > 0) + rng.normal(0, 0.3)
                writer.writerow(
                    [episode, speed, other, brake, brake, FORMULA if gain else "bo", SCRIPT]
                )
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    home = tmp_path_factory.mktemp("uses")
    unbraid.fit(
        write_log(home / "log.csv", [0] * 40 + [2] * 24, 0), out=home / "run", styles=2, **QUICK
    )
    return home / "run"


@pytest.fixture
def moved(folder, tmp_path):
    """A copy of the run, whose logs are not where it remembers them."""
    copy = shutil.copytree(folder, tmp_path / "run")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["data"]["sources"][0]["path"] = str(tmp_path / "gone.csv")
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


def test_evaluate_needs_neither_an_environment_nor_the_logs(cli, moved):
    shown = json.loads(cli("evaluate", moved, "--json", "--labels", "Player").out)
    assert (shown["env"], shown["styles_are_real"], shown["warnings"]) == (None, True, [])
    assert [shown[key] for key in ("ari", "nmi", "restart_agreement")] == pytest.approx([1, 1, 1])
    assert shown["diversity"] == pytest.approx(0.6616, abs=1e-4)
    assert shown["discrimination"] > 0.9
    idle, braking = shown["styles"]
    assert (
        braking["consistency"]["explained_variance"]
        > 0.8
        > 0.1
        > idle["consistency"]["explained_variance"]
    )
    assert shown["best_policy"] == braking
    assert unbraid.load(moved).evaluate(labels="player", progress=False) == json.loads(
        json.dumps(shown)
    )
    assert "The 2 styles are real" in cli("evaluate", moved).out
    assert "has player, meta_" in cli("evaluate", moved, "--labels", "nobody").err


def test_one_player_split_in_three_is_not_real_and_one_style_is_no_split():
    data, _ = synthetic.continuum(episodes=90)
    split = unbraid.fit(data, styles=3, learner="bc", **QUICK).evaluate(progress=False)
    assert split["styles_are_real"] is False
    assert "arbitrary parts of one style" in split["verdict"]
    whole = unbraid.fit(data, styles=1, learner="bc", **QUICK).evaluate(progress=False)
    assert whole["styles_are_real"] is None
    assert "only one style" in whole["verdict"]


def test_label_names_known_players_and_marks_a_stranger(cli, moved, tmp_path):
    gains = np.repeat([2, 0, -2], 30)
    out = tmp_path / "labels.csv"
    assert cli("label", moved, write_log(tmp_path / "new.csv", gains, 1), "--out", out).code == 0
    rows = list(csv.DictReader(out.read_text("utf-8").splitlines()))
    styles, novel = (np.array([int(row[name]) for row in rows]) for name in ("style", "novel"))
    assert styles[:60].tolist() == [1] * 30 + [0] * 30
    assert novel[:60].mean() <= 0.05
    assert novel[60:].all()
    assert rows[0]["meta_player"] == f"'{FORMULA}"
    assert "exists already" in cli("label", moved, tmp_path / "new.csv", "--out", out).err


def test_labels_of_the_runs_own_logs_are_its_own(folder):
    run = unbraid.load(folder)
    found = run.label(folder.parent / "log.csv", progress=False)
    np.testing.assert_allclose(found.posterior, run.styles.posterior, atol=1e-4)
    assert adjusted_rand_index(found.labels, np.arange(64) < 40, np.ones(64)) == 1


def test_select_needs_the_original_logs_and_leaves_nothing_behind(cli, folder, moved, tmp_path):
    select = ("select", moved, "--style", "best", "--out", tmp_path / "best-v0")
    assert "--data" in cli(*select).err
    other = write_log(tmp_path / "other.csv", [0, 2], 1)
    assert "fingerprint" in cli(*select, "--data", other).err
    assert {path.name for path in tmp_path.iterdir()} == {"run", "other.csv"}
    assert cli(*select, "--data", folder.parent / "log.csv").code == 0
    assert unbraid.read(tmp_path / "best-v0").metadata["player"] == [FORMULA] * 24
    assert "exists already" in cli(*select, "--data", folder.parent / "log.csv").err


def test_report_adds_the_estimates_that_fit_leaves_out(cli, folder, tmp_path):
    pages = folder / "report.html", tmp_path / "first.html", tmp_path / "again.html"
    for page in pages[1:]:
        assert cli("report", folder, "--out", page).code == 0
    fitted, first, again = (page.read_text("utf-8") for page in pages)
    assert first == again
    for words, expected in (("run: unbraid report", [1, 0]), ("Returns estimated without", [0, 1])):
        assert [words in page for page in (fitted, first)] == expected


def test_evaluate_replaces_estimates_that_were_stored_without_checks(cli, folder, moved):
    manifest = json.loads((moved / "manifest.json").read_text())
    old = {"mean_return": 777, "interval": 1, "mean_length": 9, "outside": 0, "leaves_data": False}
    manifest["assessment"]["estimates"] = {
        "clones": [old] * 2,
        "policies": [old] * 2,
        "actor": None,
    }
    (moved / "manifest.json").write_text(json.dumps(manifest))
    for command in (("evaluate", moved), ("compare", moved, "--out", moved.parent / "one.html")):
        printed = cli(*command).out
        assert "cannot tell" in printed
        assert " 777 " not in printed
    shown = json.loads(cli("evaluate", moved, "--json", "--data", folder.parent / "log.csv").out)
    estimate = shown["best_policy"]["estimate"]
    # It brakes by 2 in half of the steps, and the longest episode has 49.
    assert abs(estimate["mean_return"] - 49) <= estimate["interval"] < 15


@pytest.mark.training(steps=10)
def test_compare_has_a_row_for_each_run_and_replaces_only_its_own_page(cli, folder, tmp_path):
    other, page = tmp_path / "<b>one", tmp_path / "both.html"
    unbraid.fit(folder.parent / "log.csv", out=other, styles=1, learner="bc", **QUICK)
    command = ("compare", folder, other, "--out", page, "--labels", "player")
    _, header, first, second, *_ = map(str.split, cli(*command).out.splitlines())
    assert (header[-1], first[-1], second[-1]) == ("ARI", "1.00", "0.00")
    assert first[1:5] == ["em", "advantage", "2", "yes"]
    # It was told of one style, in logs that have two.
    assert second[1:5] == ["em", "bc", "1", "unsure"]
    text = page.read_text("utf-8")
    assert ("are estimated from the logs" in text, "&lt;b&gt;one" in text, "<b>one" in text) == (
        1,
        1,
        0,
    )
    shown = json.loads(cli(*command, "--json").out)
    assert [each["run"] for each in shown] == [str(folder), str(other)]
    assert "exists already" in cli("compare", other, "--out", other / "report.html").err
    assert ".html" in cli("compare", other, "--out", tmp_path / "radar.png").err


@pytest.mark.parametrize(
    "command",
    [
        "compare",
        "evaluate",
        "report",
        "export --out x",
        "select --style 0 --out x",
        "label x --out x",
    ],
)
@pytest.mark.parametrize(
    ("change", "cause"), [({"format_version": 99}, "Upgrade"), ({"best": 7}, "damaged")]
)
def test_a_damaged_or_newer_run_exits_2_and_says_which(cli, moved, command, change, cause):
    manifest = json.loads((moved / "manifest.json").read_text())
    (moved / "manifest.json").write_text(json.dumps(manifest | change))
    name, *others = command.split()
    outcome = cli(name, moved, *others)
    assert outcome.code == 2
    assert cause in outcome.err


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")
def test_the_page_in_a_browser(folder):
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        heard, address = [], (folder / "report.html").as_uri()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: heard.append(what))
        page.on("request", lambda request: heard.append(request.url))
        page.goto(address)

        def column(name):
            at = page.locator("#episodes th").all_inner_texts().index(name)
            return page.locator(f"#episodes td:nth-child({at + 1})").all_inner_texts()

        returns = sorted(unbraid.read(folder.parent / "log.csv").returns)
        for expected in (returns, returns[::-1]):
            page.locator("#episodes th", has_text="return").click()
            assert list(map(float, column("return"))) == pytest.approx(expected[:25], rel=1e-5)
        page.select_option("#style", "1")
        assert (column("player"), column(f"meta_{SCRIPT}")) == ([FORMULA] * 24, [SCRIPT] * 24)
        card = page.locator(".card").nth(1)
        assert "action_brake is higher" in card.inner_text()
        assert "When speed is above" in card.inner_text()
        assert SCRIPT in card.get_by_role("img", name="spends its time").text_content()
        inks = set()
        for scheme in ("light", "dark"):
            page.emulate_media(color_scheme=scheme)
            inks.add(card.locator("svg text").first.evaluate("text => getComputedStyle(text).fill"))
        assert len(inks) == 2
        assert heard == [address]


def test_the_grid_games_report_says_who_hunts_and_shows_them_play():
    arrays = record_grid(200, 0)
    players, _ = arrays.pop("episode_label"), arrays.pop("episode_won")
    data = unbraid.Trajectories.from_arrays(**arrays)
    hunter, collector = summarise_styles(
        data, players, StepSample.of(data, players, GRID_VOCABULARY), "ab"
    )
    assert hunter.headline.startswith("It hits the opponent")
    assert collector.headline.startswith("It collects a star")
    (film,) = animations([untrained(data, np.random.default_rng(0))], "unbraid/GridShooting-v0")
    assert Image.open(io.BytesIO(film)).n_frames > 5
