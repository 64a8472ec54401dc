"""The HTML report, in a real browser with no network."""

import json

import pytest

from benchmarks import html_report
from seatrial_aggregator.report.html.page import html_page
from tests.aggregator.report.rail_runs import troubled
from tests.aggregator.report.runs import (
    CRASH,
    SLOW_NIC,
    UPLINK,
    edited,
    run,
    too_slow_for_a_threshold,
    with_log,
)
from tests.support.command import seatrial
from tests.support.needs import need, samples
from tests.support.played import members
from tools.browser import browsing, find_chromium

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b id=injected>&amp;{{7*7}}'"


@pytest.fixture(scope="module")
def reports():
    training = {"enableCheckpoint": True, "testScale": "full-scale"}
    return {
        "pass": run(),
        "nodes": run(SLOW_NIC, CRASH),
        "fabric": run(UPLINK),
        "incomplete": run("tenant:node=gpu-0006", "tenant:node=gpu-0011"),
        "set-up": run("blocked-fabric", size=4),
        "threshold": too_slow_for_a_threshold(),
        "training": run(
            "dying-rank", size=4, categories=("training/transformer",), options=json.dumps(training)
        ),
    }


@pytest.fixture(scope="module")
def browser(reports):
    """After the reports, because Playwright keeps an event loop running."""
    need(find_chromium(), "Chromium")
    with browsing() as context:
        yield context


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. The test fails if the page logs an error or asks for anything."""
    page, file = browser.new_page(), tmp_path / "report.html"
    page.complaints = []
    page.on("console", lambda message: page.complaints.append(message.text))
    page.on("pageerror", lambda error: page.complaints.append(error))
    page.on("request", lambda r: r.url == file.as_uri() or page.complaints.append(r.url))

    def opened(report):
        file.write_text(report if isinstance(report, str) else html_page(report), encoding="ascii")
        page.goto(file.as_uri())
        return page

    yield opened
    page.close()
    assert page.complaints == []


def on_first_screen(page, selector):
    box = page.locator(selector).first.bounding_box()
    return box["y"] + box["height"] <= page.viewport_size["height"]


def test_the_first_screen_answers_the_four_questions(show, reports):
    page = show(reports["nodes"])
    assert page.inner_text("#answer") == "Yes, on 14 of the 16 nodes together."
    assert page.inner_text("#groups code") == "gpu-[0001-0005,0007-0010,0012-0016]"
    assert page.locator("#faults h3").all_inner_texts() == ["gpu-0006 mlx5_3", "gpu-0011"]
    commands = page.locator("#fault-0 code").all_text_contents()
    assert commands == [step.command for step in reports["nodes"].faults[0].next_steps]
    assert all(on_first_screen(page, part) for part in ("#devices", "#groups", "#faults"))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("pass", "No fault was found."),
        ("fabric", "Uplink of rack-2"),
        ("incomplete", "2 untested"),
        ("set-up", "Set-up error"),
    ],
)
def test_each_ending_is_told_and_fits_a_phone(show, reports, name, said):
    page = show(reports[name])
    assert said in page.inner_text("#faults")
    assert page.inner_text(".result") == reports[name].result
    assert page.inner_text("#devices") == "SIMULATED hardware"
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_the_rails_have_a_sign_as_well_as_a_colour_and_open_their_node(show):
    page = show(troubled(members(16)).report())
    signs = {"bad-nic": "N", "bad-leaf": "L", "bad-uplink": "U", "unmeasured": "-"}
    for state, sign in signs.items():
        assert set(page.locator(f".rails td.{state} b").all_inner_texts()) == {sign}
    page.locator(".rails tr", has=page.locator(".bad-nic")).locator("button").click()
    assert page.inner_text("#evidence-name") == "gpu-00002"


def test_cpu_results_are_labelled(show, reports):
    page = show(reports["pass"].model_copy(update={"devices": ("cpu",)}))
    assert page.inner_text("#devices.unreal") == "measured on CPUs, not GPUs"


def test_the_map_puts_each_fault_in_its_rack_with_a_sign_as_well_as_a_colour(show, reports):
    page = show(reports["nodes"])
    failed = page.locator("#map .rack", has=page.locator("i.failed"))
    assert failed.locator("h4").all_inner_texts() == ["rack-2", "rack-3"]
    sign = "cell => getComputedStyle(cell, '::before').content"
    assert page.locator("i.failed").first.evaluate(sign) == '"\u2715"'
    assert page.locator("i.passed").first.evaluate(sign) == "none"
    page = show(reports["fabric"])
    assert page.inner_text("#map .faulty .flag") == "uplink of rack-2"


def test_the_charts_draw_the_reports_figures(show, reports):
    page, [category] = show(reports["nodes"]), reports["nodes"].categories
    points = page.locator(".sweep .point")
    assert points.count() == len(category.bandwidth)
    assert category.bandwidth[-1].bus_bw in points.last.get_attribute("data-tip")
    limit = page.locator(".sweep path.floor").bounding_box()["y"]
    assert points.last.bounding_box()["y"] < limit < points.first.bounding_box()["y"]
    suspects = page.locator(".narrowing td:last-child").all_inner_texts()
    assert suspects == [str(step.suspects) for step in category.narrowing]


def test_the_goodput_timeline_is_to_scale(show, reports):
    page, goodput = show(reports["training"]), reports["training"].categories[0].training.goodput
    widths = "all => all.reduce((sum, one) => sum + one.width.baseVal.value, 0)"
    restart, whole = (
        page.locator(f".timeline rect{c}").evaluate_all(widths) for c in (".restart", "")
    )
    assert goodput.restart_seconds
    assert restart / whole == pytest.approx(
        goodput.restart_seconds / goodput.wall_seconds, abs=0.01
    )
    assert f"{goodput.steady_ratio:.1%}" in page.inner_text(".figures")


def test_a_node_is_found_and_opened_with_the_keyboard_alone(show, reports):
    page = show(reports["nodes"])
    page.keyboard.press("/")
    page.keyboard.type("MLX5_3 rack-2")
    assert page.locator("#results .link").all_inner_texts() == ["gpu-0006"]
    page.keyboard.press("Enter")
    evidence = page.inner_text("#evidence")
    serial = reports["nodes"].inventory["gpu-0006"].serial
    assert all(text in evidence for text in ("Failed", "rail 3", "kubectl cordon gpu-0006", serial))
    page.keyboard.press("Escape")
    assert page.is_hidden("#evidence")

    page.focus("#map [tabindex='0']")
    for key in ("ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    assert page.inner_text("#evidence-name") == "gpu-0010"


def test_a_missed_threshold_is_quoted_with_its_value(show, reports):
    miss = reports["threshold"].categories[0].failed_groups[0].missed_thresholds[0]
    text = show(reports["threshold"]).inner_text("#faults")
    assert f'avgTFLOPsPerGPU was {miss.value:.1f}, which misses "value > 900"' in text


def test_markup_and_controls_in_names_and_logs_stay_text(show, reports):
    report = reports["nodes"]
    report = edited(
        report, *((old, f"{MARKUP}{old}") for old in ("gpu-0011", "rack-3", report.name))
    )
    page = show(with_log(report, "early\n" * 30 + f"{MARKUP}\r\x1b[2J\u202eevil \u00e9"))
    log = page.inner_text(".failed-group pre").splitlines()
    assert (len(log), log[-2:]) == (20, [MARKUP, "\\x1b[2J\\u202eevil \u00e9"])
    assert "Log truncated" in page.inner_text("#categories")
    page.locator("i.failed").last.hover()
    assert page.inner_text("#tip").startswith(f"{MARKUP}gpu-0011")
    page.fill("#query", "gpu-0011 crashed")
    page.click("#results .link")
    assert page.inner_text("#evidence-name") == f"{MARKUP}gpu-0011"
    assert page.locator("img, #injected").count() == 0
    assert page.title().startswith(f"FAILED: Certification {MARKUP}")


def test_the_policy_stops_a_script_or_an_image_that_got_in(show, reports):
    added = "<script>document.title = 'ran'</script><img src='beside.png'></body>"
    page = show(html_page(reports["pass"]).replace("</body>", added))
    assert page.title() != "ran"
    assert sum("Content Security Policy" in str(one) for one in page.complaints) == 2
    page.complaints.clear()


def test_printing_unfolds_the_page_and_drops_its_controls(show, reports):
    report = reports["pass"]
    page = show(report.model_copy(update={"categories": report.categories * 4}))
    assert page.locator("details:not([open])").count() == 3
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    assert page.locator(".measurements:visible").count() == 4
    assert page.locator("nav:visible, .copy:visible, #query:visible").count() == 0


def test_a_large_fleet_enlarges_its_troubled_racks_and_finds_any_node(show, monkeypatch):
    monkeypatch.setattr(html_report, "CATEGORIES", html_report.CATEGORIES[:1])
    report = html_report.certify(html_report.Fleet(1216))
    page = show(report)
    assert page.locator(".floor.small i").count() == 1216
    assert page.locator(".floor.large i.failed").count() == len(report.failed_nodes) == 6
    assert all(one.locator(".row").count() <= 48 for one in page.locator(".heatmap").all())
    page.fill("#query", "gpu-01216")
    page.press("#query", "Enter")
    assert page.inner_text("#evidence-name") == "gpu-01216"


def test_the_troubled_clusters_islands_are_on_the_first_screen(show):
    done = seatrial("analyze", samples("pairwise") / "h100-17-nodes-troubled.tar.gz", "-o", "html")
    page = show(done.stdout)
    assert done.returncode == 1
    assert page.locator(".thumbnail .band").all_text_contents() == ["island A", "island B"]
    assert on_first_screen(page, ".thumbnail")


def test_failed_groups_past_the_third_are_folded_with_their_logs_wrapped(show, reports):
    report = with_log(reports["nodes"], "x" * 3000)
    [category] = report.categories
    groups = tuple(group for group in category.failed_groups if group.failure_log) * 5
    many = category.model_copy(update={"failed_groups": groups})
    page = show(report.model_copy(update={"categories": (many,)}))
    assert page.locator(".failed-group:visible").count() == 3
    log = page.locator(".failed-group pre").first
    assert log.evaluate("pre => pre.scrollWidth <= pre.clientWidth")
    assert len(log.inner_text().splitlines()) == 20
    page.click("text=2 more failed groups")
    assert page.locator(".failed-group:visible").count() == 5
