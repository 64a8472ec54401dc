"""The HTML report, in a real browser with no network."""

import json
import re
import shutil
import subprocess

import pytest

from benchmarks import html_report
from seatrial_aggregator.report.digest import complete
from seatrial_aggregator.report.html.page import html_page
from seatrial_catalog.results.scheduling import KUBERNETES
from tests.aggregator.report.rail_runs import troubled
from tests.aggregator.report.runs import (
    CRASH,
    GEMM,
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
from tests.support.simulated import ALL_REDUCE
from tools.browser import browsing, find_chromium

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b id=injected>&amp;{{7*7}}'"
XIDS = {f"gpu-{number:04}": number % 8 for number in range(13, 25)}
SLOW_NICS = {"gpu-0003": 1, "gpu-0006": 6, "gpu-0009": 4}
PARTS = (
    *(f"xid:node={name},gpu={gpu}" for name, gpu in XIDS.items()),
    *(f"slow-nic:node={name},nic={nic}" for name, nic in SLOW_NICS.items()),
    "port-missing:node=gpu-0001,nic=2",
    "slow-gpu:node=gpu-0012,gpu=5",
)
PHONE = {"width": 390, "height": 800}
SMALLEST_LABEL = """() => Math.min(...[...document.querySelectorAll("svg text")].map((text) => {
    const { a, b } = text.getScreenCTM();
    return parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
}))"""


def in_kubernetes(report):
    return complete(report.model_copy(update={"scheduling": KUBERNETES}))


@pytest.fixture(scope="module")
def reports():
    training = {"enableCheckpoint": True, "testScale": "full-scale"}
    return {
        "pass": run(),
        "nodes": run(SLOW_NIC, CRASH),
        "fabric": run(UPLINK),
        "parts": in_kubernetes(run(*PARTS, size=24, categories=(ALL_REDUCE, GEMM))),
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
    page.set_default_timeout(60_000)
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
    commands = page.locator("#fault-0 .steps code").all_text_contents()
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
    page.locator(".rails tr", has=page.locator(".bad-nic")).locator("a").click()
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
    limit = page.locator(".sweep .floor").bounding_box()["y"]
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
    assert page.locator("#results a").all_inner_texts() == ["gpu-0006"]
    page.keyboard.press("Enter")
    evidence = page.inner_text("#evidence")
    serial = reports["nodes"].inventory["gpu-0006"].serial
    assert all(text in evidence for text in ("Failed", "rail 3", "--nodes gpu-0006", serial))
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
    page.click("#results a")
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


def printed(page):
    need(shutil.which("pdftotext"), "pdftotext")
    done = subprocess.run(
        ["pdftotext", "-raw", "-", "-"],
        input=page.pdf(format="A4"),
        capture_output=True,
        check=True,
    )
    return " ".join(done.stdout.decode().split())


def found_by(page, query):
    page.fill("#query", query)
    while page.is_visible("#more"):
        page.click("#more")
    return sorted(page.locator("#results a").all_inner_texts())


def test_paper_names_every_failed_node_with_its_part_and_serial(show, reports):
    report = reports["parts"]
    page = show(report)
    assert page.locator(".blamed:visible").count() < len(report.failed_nodes) == 17
    paper = printed(page)
    for name, index in {**XIDS, "gpu-0012": 5}.items():
        gpu = report.inventory[name].gpus[index]
        assert f"{name} in rack-" in paper
        assert f"GPU {index} ({gpu.pci_address}), serial {gpu.serial}" in paper
    for name, nic in SLOW_NICS.items():
        port = report.inventory[name].ports[nic]
        where = rf"{port.pci_address}, rail {nic}[^)]*"
        assert re.search(rf"mlx5_{nic} \({where}\), serial {port.guid}", paper)
    assert f"server {report.inventory['gpu-0001'].serial} Port of rail 2 (beside" in paper


def test_an_open_node_is_printed_alone_and_whole(show, reports):
    page = show(reports["parts"])
    page.click(".blamed a:text-is('gpu-0003')")
    paper = printed(page)
    assert paper.startswith("gpu-0003")
    assert reports["parts"].inventory["gpu-0003"].ports[-1].guid in paper
    assert "can i train" not in paper.lower()


def test_one_command_cordons_the_nodes_of_every_fault_and_each_copy_gives_its_own_text(
    browser, show, reports
):
    browser.grant_permissions(["clipboard-read", "clipboard-write"])
    page = show(reports["parts"])
    [cordon] = page.locator("code:visible", has_text="kubectl cordon").all_text_contents()
    assert cordon.split()[2:] == sorted(reports["parts"].failed_nodes)
    assert len(cordon) > 140
    for box in page.locator("#faults .copyable:visible").all()[:3]:
        box.locator(".copy").click()
        box.get_by_text("Copied").wait_for()
        assert page.evaluate("navigator.clipboard.readText()") == box.locator("code").text_content()


@pytest.mark.parametrize("name", ["nodes", "training"])
def test_a_phone_shows_every_column_and_shrinks_no_label(show, reports, name):
    page = show(reports[name])
    page.set_viewport_size(PHONE)
    assert page.evaluate(SMALLEST_LABEL) > 11.9
    page.locator("i[data-node]").first.click()
    edges = "all => all.map((one) => one.getBoundingClientRect().right)"
    assert max(page.locator("#evidence td, .stack td, .rack").evaluate_all(edges)) <= PHONE["width"]


def test_cloud_hosts_are_labelled_by_the_part_that_differs(show, reports):
    report = reports["nodes"]
    names = {
        f"gpu-{n:04}": f"ip-10-0-12-{100 + n}.us-west-2.compute.internal" for n in range(1, 17)
    }
    page = show(edited(report, *names.items()))
    wanted = [str(100 + number) for number in range(1, 17)]
    assert page.locator("#map i").all_inner_texts() == wanted
    assert sorted(page.locator(".heatmap").last.locator(".row").all_text_contents()) == wanted


def test_a_heading_counts_the_bad_trials_that_no_row_has(show, reports):
    report = reports["nodes"]
    [category] = report.categories
    trials = [trial for own in category.rounds for trial in own]
    page = show(report)
    assert f"{sum(one.passed is False for one in trials)} bad" in page.inner_text(
        ".category summary"
    )
    crashed = sum(one.outcome == "failed" for one in trials)
    assert f"{crashed} crashed" in page.inner_text(".unfinished")
    succeeded = category.model_copy(update={"status": "Succeeded"})
    page = show(report.model_copy(update={"categories": (succeeded,)}))
    assert page.get_attribute(".category .status .mark", "class") == "mark warn"


def test_search_takes_racks_rails_faults_serials_and_host_ranges(show, reports):
    report = edited(reports["parts"], ("rack-5", "rack-25"))
    page = show(report)
    for query, numbers in {
        "rack-2": [5, 6, 7, 8],
        "rail 6": [6],
        "rail 2": [1],
        "RAIL 1 failed": [3],
        report.inventory["gpu-0014"].gpus[3].serial: [14],
        "gpu-[0002-0004,0010],gpu-0024": [2, 3, 4, 10, 24],
        "gpu-[1-99999999999]": [],
        "gpu-002": [20, 21, 22, 23, 24],
        "gpu-0003": [3],
        "a,b(*[": [],
    }.items():
        assert found_by(page, query) == [f"gpu-{number:04}" for number in numbers], query
    page = show(reports["fabric"])
    assert found_by(page, "uplink") == sorted(reports["fabric"].faults[0].nodes)


def test_a_node_that_passed_is_told_why_its_bad_trials_do_not_count(show, reports):
    for name, culprit in (("nodes", "gpu-0011"), ("fabric", "Uplink of rack-2")):
        report = reports[name]
        trials = (trial for own in report.categories[0].rounds for trial in own)
        bad = (t for t in trials if t.passed is False and (name == "fabric" or culprit in t.nodes))
        page = show(report)
        page.fill("#query", next(n for t in bad for n in t.nodes if n in report.verdict.passed))
        page.press("#query", "Enter")
        assert culprit in page.inner_text(".innocence")


def test_a_node_has_an_address_and_back_closes_it(show, reports):
    page = show(reports["nodes"])
    page.locator("i.failed").first.click()
    address = page.url
    page.go_back()
    page.locator("#evidence").wait_for(state="hidden")
    assert page.is_visible("#answer")
    page.goto(address)
    page.reload()
    assert page.inner_text("#evidence-name") == "gpu-0006"


def test_a_tooltip_goes_when_the_page_scrolls(show, reports):
    page = show(reports["nodes"])
    page.locator("i.failed").first.dispatch_event("pointerover")
    assert page.is_visible("#tip")
    page.evaluate("scrollBy(0, 40)")
    page.locator("#tip").wait_for(state="hidden")


def test_the_dark_theme_follows_the_system_and_paper_stays_light(show, reports):
    def is_light(selector, part):
        colour = page.evaluate(f"getComputedStyle(document.querySelector('{selector}')).{part}")
        return int(colour.removeprefix("rgb(").partition(",")[0]) > 128

    page = show(reports["pass"])
    page.emulate_media(color_scheme="dark")
    assert (is_light(".card", "backgroundColor"), is_light("#answer", "color")) == (False, True)
    page.emulate_media(media="print")
    assert (is_light(".card", "backgroundColor"), is_light("#answer", "color")) == (True, False)
