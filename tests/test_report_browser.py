"""The report as a reader meets it, in Chromium."""

import re
import shutil

import pages
import pytest
from pages import IDS, LABELS, PLAYERS, SCRIPT
from playwright.sync_api import expect, sync_playwright

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on the PATH")

NAMES = ("lefty", "", SCRIPT)
SMALLEST_TEXT = """() => Math.min(...[...document.querySelectorAll("svg text")].map((text) => {
    const { a, b } = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    data, path = pages.read(pages.game()), tmp_path_factory.mktemp("report") / "report.html"
    fields = {"tree": pages.TREE, "groups": pages.GROUPS, "names": NAMES}
    run = pages.run_of(data, LABELS, {"candidates": (3, 4)}, **fields)
    path.write_text(pages.html_of(run, data), "utf-8")
    path.with_name("other.html").write_text("<p>Another page")
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        heard = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: heard.append(what))
        yield page, path.as_uri(), heard


@pytest.fixture
def page(tab):
    page, address, heard = tab
    page.set_viewport_size({"width": 1200, "height": 700})
    page.goto("about:blank")
    page.goto(address)
    yield page
    assert not heard


def column(page, name):
    at = page.locator("#episodes th").all_inner_texts().index(name)
    return page.locator(f"#episodes td:nth-child({at + 1})").all_inner_texts()


def test_the_first_screen_is_in_plain_words_and_leads_to_every_section(page):
    contents = page.get_by_role("navigation", name="Contents")
    assert contents.bounding_box()["y"] < 650
    expect(page.locator("#verdict")).to_have_class("box unsure")
    assert page.locator("#overview b").all_inner_texts() == ["lefty", "Style 1", SCRIPT]
    assert "7 players, 42 episodes, 70%" in page.inner_text("#overview")
    plain, technical = page.inner_text("body").rsplit("Technical measures", 1)
    assert (re.search(r"\b(nats?|ARI)\b", plain), "nats" in technical) == (None, True)
    targets = contents.locator("a").evaluate_all("links => links.map((link) => link.hash)")
    assert targets == page.locator("h2").evaluate_all("all => all.map(({ id }) => `#${id}`)")
    assert {"#routes", "#tree", "#players", "#map"} < set(targets)


def test_the_tree_marks_this_level_and_the_other_candidate(page):
    assert page.locator(".levels b").all_inner_texts()[2:] == [
        "3 styles\nthis report",
        "4 styles\nalso possible",
    ]


def test_players_and_typical_episodes_lead_to_their_rows(page):
    assert page.locator(".players a").all_text_contents() == list(PLAYERS)
    for name in ("p1", SCRIPT):
        page.locator(".players").get_by_role("link", name=name, exact=True).click()
        assert column(page, "player") == [name] * 6
    page.locator("#style-0 .typical a").click()
    assert column(page, "style") == ["lefty"]


def test_a_point_of_the_map_names_its_episode(page):
    point = page.locator("#points circle").first
    point.click(force=True)
    named = page.locator("#pointed a")
    episode = int(re.search(r"Episode (\d+)", named.inner_text())[1]) - 100
    swatch = page.locator("#overview .swatch").nth(int(LABELS[episode]))
    assert point.get_attribute("fill") in swatch.get_attribute("style")
    named.click()
    assert column(page, "episode") == [str(episode)]


def test_after_back_the_table_obeys_the_controls(page):
    page.select_option("#style", "1")
    page.fill("#find", "p11")
    page.goto(page.url.replace("report.html", "other.html"))
    page.go_back()
    expect(page.locator("#count")).to_have_text("1 to 6 of 6")
    assert (page.input_value("#style"), page.input_value("#find")) == ("1", "p11")


def test_find_takes_whole_numbers_stray_spaces_and_long_ids(page):
    for typed, episodes in {
        "1": [1],
        "11": [2, 3, 11],  # A match has that id.
        " P1  ": range(0, 60, 10),
        "match_id = 22": [4, 5],
        IDS[7]: [7],
        IDS[7][:12]: [7],
        column(page, "id")[8]: [8],
        "nobody (": [],
    }.items():
        page.fill("#find", typed)
        assert column(page, "episode") == list(map(str, episodes)), typed


def test_every_chart_has_a_name_of_its_own(page):
    names = page.locator("svg").evaluate_all("all => all.map((svg) => svg.ariaLabel)")
    assert all(names)
    assert len(set(names)) == len(names) == page.locator("svg[role=img]").count() > 12
    expect(page.get_by_role("img", name="Where lefty spends its time")).to_have_count(1)


@pytest.mark.parametrize("width", [320, 375, 1200])
def test_text_in_charts_is_legible_and_the_page_fits_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    assert page.evaluate(SMALLEST_TEXT) >= 10
    assert page.evaluate("document.documentElement.scrollWidth") <= width
