"""report.html, driven in a real browser."""

import json

import pytest

from pytest_convergence.cli.main import main
from tests.report import browser
from tests.report.runs import HOSTILE, answer, hostile_rows, mixed_rows, save, support_rows
from tests.support import rows_of

Keys = pytest.importorskip("selenium.webdriver").Keys
pytestmark = pytest.mark.xdist_group("browser")  # so that only one worker starts it


def test_the_verdict_comes_first_and_nothing_is_fetched(show):
    page = show(mixed_rows(8))
    assert page.texts("main > :first-child :is(.status, h1)")[0] == "Failed"
    assert "--gate no-regression" in page.find(".verdict").text
    assert "promotion[candidate]" in page.find("#gates").text
    assert page.run("performance.getEntriesByType('resource').length") == 0
    assert len(page.texts("#grid i")) == 24
    assert len(page.texts("#grid .broke")) == 5
    assert len(page.texts(".gauge")) == 3
    control, candidate = (page.find(f".field b:nth-of-type({n})").rect for n in (1, 2))
    assert candidate["x"] > control["x"]
    assert candidate["y"] < control["y"]


def test_an_interval_is_drawn_where_its_figures_say(show):
    page = show(mixed_rows())
    low, high = map(float, page.texts(".forest .change span")[0].split(" to "))
    reach = float(page.texts(".axis span")[2].split()[0])
    drawn = page.run(
        "(({left, width}) => [left, width].map((px) => parseFloat(px) / arguments[0].clientWidth))"
        "(getComputedStyle(arguments[0], '::before'))",
        page.find(".whisker"),
    )
    expected = [(low + reach) / (2 * reach), (high - low) / (2 * reach)]
    assert drawn == pytest.approx(expected, abs=0.01)


def test_tasks_are_filtered_and_sorted(show):
    page = show(mixed_rows())
    assert page.texts("#task-table tbody .badge")[:4] == ["regressed", "fell", "fell", "fixed"]
    page.click("Fell")
    assert page.tasks == ["t001", "t002"]
    assert len(page.texts("#grid i")) == 6
    page.find("#search").send_keys("ODD")
    assert page.tasks == ["t001"]
    page.press("z")
    assert page.find("#count").text == "No task matches."
    page.press(*[Keys.BACKSPACE] * 4)
    page.click("All")
    page.click("Task")
    page.click("Task")
    assert page.tasks[:2] == ["t011", "t010"]
    page.click("score")
    scores = page.texts("#task-table tbody td:nth-child(6)")
    assert (scores[0], scores[-1]) == ("2 → 9", "6 → 1")


def test_everything_works_by_keyboard(show):
    page = show(mixed_rows())
    page.press("/", "even")
    for _ in range(30):
        if page.run("document.activeElement.textContent") == "t000":
            break
        page.press(Keys.TAB)
    page.press(Keys.ENTER, "j")
    assert page.texts("#trial-title, #trial [aria-pressed=true]") == ["t002", "s3 ✓→!"]
    assert page.texts("#sides .message") == ["KeyError: 'choices'"]
    page.press(Keys.ARROW_LEFT)
    assert page.texts("#trial [aria-pressed=true]") == ["s2 ✓→✓"]
    page.press(Keys.ESCAPE)
    assert page.texts("#trial") == []
    assert page.driver.switch_to.active_element.text == "t000"


def test_another_candidate_can_be_chosen(show):
    arms = {"old": lambda t, s: t < 8, "bad": lambda t, s: t < 2, "good": lambda t, s: True}
    page = show([row | {"cost_usd": len(row["arm"])} for row in rows_of(arms)])
    assert page.texts("#candidates .after") == ["$4.00 (+33%)", "$3.00 (0%)"]
    assert page.texts("#filters button")[1] == "Fixed 12"
    page.find("#candidate").send_keys("bad")
    assert page.texts("#filters button")[1] == "Regressed 6"
    assert page.texts("#metrics .badge")[0] == "worse"
    assert page.texts("#signals h2") == ["Collapse signals of bad"]
    page.driver.refresh()
    assert page.texts("#filters button")[1] == "Regressed 6"
    page.click_on("#candidates a")
    assert page.texts("#filters button")[1] == "Fixed 12"


def test_it_fits_a_phone_and_follows_the_colour_scheme(show):
    def brightness(page):
        colour = page.run("getComputedStyle(document.body).backgroundColor")
        return int(colour.removeprefix("rgb(").split(",")[0])

    assert brightness(show(mixed_rows())) > 200
    page = show(hostile_rows(), width=360, height=740, scheme="dark")
    assert brightness(page) < 50
    assert page.run("document.documentElement.scrollWidth") == 360
    page.click_on("#task-table tbody th button")
    assert page.run("arguments[0].scrollWidth", page.find("#trial")) == 360


def test_a_phone_cuts_off_no_reason_and_no_count(show):
    page = show(mixed_rows(), width=390, height=740)
    assert page.in_view("#task-table :is(.badge, .chip, td, button), #grid i")
    tables = "[...document.querySelectorAll(':is(#gates, #errors, #misses, #run, #tasks) .scroll')]"
    assert page.run(f"{tables}.map((each) => each.scrollWidth - each.clientWidth)") == [0] * 5


def test_hostile_text_is_shown_and_does_nothing(show):
    page = show(hostile_rows())
    assert sorted(page.tasks) == sorted(HOSTILE)
    page.click_on("#task-table tbody th button")
    for task in page.tasks:
        assert [output.startswith(task) for output in page.texts("#sides .output")] == [True] * 2
        page.press("j")
    assert page.run("document.querySelectorAll('img, h1, a[href^=http]').length") == 1
    assert page.driver.title != "owned"


def test_a_large_run_is_drawn_a_page_at_a_time(show):
    arms = {"a": lambda t, s: t % 7 > 0, "b": lambda t, s: t % 9 > 0}
    page = show(rows_of(arms, tasks=1_100, seeds=1))
    assert page.find("#count").text == "25 of 1,100 tasks."
    page.click("Show more")
    assert len(page.tasks) == 225
    page.find("#search").send_keys("t1099")
    assert page.tasks == ["t1099"]


def test_a_run_without_trials_opens(show):
    page = show([])
    assert page.texts("#gates tbody .badge") == ["failed"]
    assert page.texts("#tasks") == []


def test_the_trials_of_one_arm_can_be_explored(show):
    page = show([row for row in mixed_rows() if row["arm"] == "candidate"])
    assert page.texts("#gates tbody .badge")[0] == "passed"
    assert len(page.texts("#grid i")) == 36
    assert page.texts("#filters button") == ["All 12", "With misses 3", "Errored or void 1"]
    page.click("With misses")
    assert page.tasks == ["t000", "t001", "t002"]
    page.click("t001")
    assert page.texts("#trial [aria-pressed=true], #sides h3") == ["s2 ✗", "candidate missed"]
    assert page.texts("#sides .output") == [answer(1, 2, "thorough")]
    assert page.texts("#sides .message") == ["assert 'item 1' in reply"]
    assert page.texts("#marking") == []


def follow_the_address(page):
    """The address holds the task, its seed and the filter, through a reload and back again."""
    page.click("Regressed")
    page.click("t001")
    page.press(Keys.ARROW_RIGHT)
    page.driver.refresh()
    assert page.texts("#trial-title, #trial [aria-pressed=true]") == ["t001", "s2 ✓→✗"]
    assert page.texts("#first-difference ins") == [" Be strict."]
    assert page.tasks == ["t000", "t001"]
    page.press(Keys.ESCAPE)
    page.click_on("nav a[href='#gates']")
    assert (page.texts("#trial"), len(page.tasks)) == ([], 2)
    page.driver.back()
    assert page.texts("#trial-title") == ["t001"]
    page.driver.back()
    page.driver.back()
    assert (page.texts("#trial"), len(page.tasks)) == ([], 8)
    page.click_on(".verdict a")
    assert page.texts("#trial-title") == ["t000"]


def test_the_address_says_what_is_shown(show):
    page = show(support_rows())
    follow_the_address(page)
    page.run("location.hash = '#task=gone&show=constructor&sort=none&candidate=x&seed=9'")
    page.driver.refresh()
    assert (page.texts("#trial"), len(page.tasks)) == ([], 8)


@pytest.mark.skipif(not all(browser.FIREFOX), reason="Firefox and geckodriver are not on the PATH")
def test_it_works_in_firefox(tmp_path):
    with browser.firefox() as driver:
        driver.get((save(tmp_path, support_rows()).path / "report.html").as_uri())
        follow_the_address(browser.Page(driver))


def test_a_slice_is_chosen_exactly_and_the_counts_follow(show):
    def arm(broken):
        return lambda t, s: {"passed": t not in broken, "slice": "safe" if t < 4 else "unsafe"}

    page = show(rows_of({"a": arm(()), "b": arm((0, 5, 6))}, tasks=10))
    page.choose("#slice", "safe")
    assert page.texts("#filters button") == ["All 4", "Regressed 1", "With misses 1"]
    page.choose("#slice", "")
    page.find("#search").send_keys("safe")
    assert page.tasks == ["t000", "t001", "t002", "t003"]


def test_cost_is_shown_and_sorted_in_dollars(show):
    def arm(costs):
        return lambda task, seed: {"passed": True, "cost_usd": costs[task]}

    page = show(rows_of({"a": arm([0.01, 0, 2, 9]), "b": arm([0.1, 5, 3, 9])}, tasks=4))
    page.click("cost")
    assert page.texts("#task-table td[data-label=cost]") == [
        "$0 → $5.00",
        "$2.00 → $3.00 (+50%)",
        "$0.01 → $0.10 (+900%)",
        "$9.00",
    ]


def test_counts_grid_and_badges_follow_the_primary_metric(show):
    def lower(task, seed):
        return {"score": task % 5 + seed - 3 * (task < 8)}

    page = show(rows_of({"a": lambda t, s: {"score": t % 5 + s}, "b": lower}))
    assert page.texts("#filters button") == ["All 20", "Regressed 8"]
    assert "8 regressed" in page.find(".verdict").text
    assert [len(page.texts(f"#grid .{kind}")) for kind in ("broke", "both")] == [24, 0]
    assert page.texts("#task-table .badge") == ["regressed"] * 8
    assert page.texts("#task-table .chip")[0] == "s1 1→-2"


def test_a_fired_signal_shows_the_alike_outputs(show):
    def arm(text):
        return lambda task, seed: {"passed": task % 3 > 0, "output": text(task, seed)}

    healthy = arm(lambda task, seed: answer(task, seed, "plain"))
    page = show(rows_of({"a": healthy, "b": arm(lambda t, s: f"The same old answer, to {t}.")}))
    first, second, *_ = page.texts(".alike pre")
    assert first != second
    assert first[:20] == second[:20] == "The same old answer,"
    page.click_on("details[open] .alike a")
    assert page.texts("#sides .output")[1] == first


def test_the_historys_newest_runs_are_in_view_on_a_phone(driver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = tmp_path / "rows.jsonl"
    for tasks in (8, 30):
        rows.write_text("\n".join(map(json.dumps, mixed_rows(tasks))))
        main(["compare", str(rows)])
    main(["history", "--html", "history.html"])
    browser.visit(driver, tmp_path / "history.html", width=390)
    page = browser.Page(driver)
    assert page.in_view("circle, svg text, td")
    page.find("td a").click()
    assert page.texts(".status") == ["Passed"]
