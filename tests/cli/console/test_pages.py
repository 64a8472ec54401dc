"""The console in a real browser, which reaches only loopback."""

import json
import re
import shlex
import signal
from contextlib import AsyncExitStack

import pytest
from playwright.sync_api import expect

from seatrial.client.connection import Connection
from seatrial.client.direct import DirectClient
from seatrial.console.server import serving
from seatrial_common.endpoint import Endpoint
from tests.support.cluster import wait_for
from tests.support.console import start_console
from tests.support.needs import need
from tests.support.simulated import ALL_REDUCE
from tools.browser import browsing, find_chromium

MARKUP = "</script><img src=x onerror=\"document.title='ran'\"><b id=injected>&amp;{{7*7}}'%2F#?"
RUN = ("certification", "run", "--category", ALL_REDUCE)
PATIENCE = 90_000
expect.set_options(timeout=PATIENCE)


def await_agents(site):
    wait_for(lambda: sum(bool(n.get("gpus")) for n in site.json("nodes")["nodes"]) == 8, "agents")


@pytest.fixture(scope="module")
def browser(site):
    need(find_chromium(), "Chromium")
    await_agents(site)
    assert site.run(*RUN, "--name", "first", "--wait").returncode == 0
    with browsing(loopback=True) as context:
        context.set_default_timeout(PATIENCE)
        yield context


@pytest.fixture
def page(browser):
    """The test fails if a script does, or if the policy stops anything."""
    page, complaints = browser.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda one: "Failed to load" in one.text or complaints.append(one.text))
    page.loads = []
    page.on("load", lambda _: page.loads.append(page.url))
    yield page
    page.close()
    assert complaints == []


def test_it_follows_a_fault_and_its_repair_without_a_reload(site, page):
    page.goto(site.url)
    expect(page.locator("#map i.passed")).to_have_count(8)
    page.focus("#map [tabindex='0']")
    simulation = site.nodes.simulation
    planted = site.nodes.do(simulation.plant("slow-nic:node=gpu-0006,nic=3"))
    assert site.run(*RUN, "--name", "second", "--wait").returncode == 1

    expect(page.locator("#map i.failed")).to_have_text(["006"])
    fault = page.locator("#node-gpu-0006")
    assert fault.locator(".part b").all_inner_texts() == ["mlx5_3"]
    assert fault.locator(".serial").all_inner_texts() == ["SIM-gpu-0006", "SIM-gpu-0006-nic3"]
    rails = page.locator("#rails tr", has_text="rack-2").locator("td").all_inner_texts()
    assert [rail for rail, sign in enumerate(rails) if sign != "\u2713"] == [3]
    [retest] = fault.locator(".copyable code").all_text_contents()

    site.nodes.do(simulation.repair(planted))
    assert site.run(*shlex.split(retest)[1:], "--wait").returncode == 0
    expect(page.locator("#map i.passed")).to_have_count(8)
    assert page.locator("article.fault:not(.run)").count() == 0
    assert page.loads == [site.url]

    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("Enter")
    expect(page).to_have_url(f"{site.url}nodes/gpu-0006")
    expect(page.locator("#history .point.failed")).to_have_count(1)
    expect(page.locator("#parts tbody tr")).to_have_count(17)
    page.goto(f"{site.url}runs")
    page.click("a:text-is('second')")
    expect(page.locator(".blamed .part b")).to_have_text(["mlx5_3"])


def test_a_run_shows_its_progress_and_then_its_end(site, page):
    endless = ("--test-scale", "full-scale", "--repeat-count", "100", "--name", "long")
    page.goto(f"{site.url}runs/long")
    assert site.run(*RUN, *endless).returncode == 0
    doing = page.locator("#run-long .doing")
    expect(doing).to_contain_text(re.compile(r"round \d+"))
    expect(doing).not_to_have_text(doing.inner_text())
    site.run(*shlex.split(page.locator("#summary .copyable code").text_content())[1:])
    expect(page.locator("#summary .result")).not_to_have_text("RUNNING")
    expect(page.locator("#under-way")).to_have_count(0)


def test_it_says_when_the_aggregator_is_gone_and_survives_its_restart(site, page):
    page.goto(f"{site.url}nodes?q=rack-2")
    expect(page.locator("#results a")).to_have_count(4)
    site.stop("aggregator", signal.SIGKILL)
    expect(page.locator("#page")).to_have_class("contact-lost")
    assert site.address in page.inner_text("#banner")
    assert page.locator("#results a").count() == 4

    site.start_aggregator()
    await_agents(site)
    site.run("maintenance", "start", "gpu-0005", "--for", "1h", "--reason", "recabling")
    expect(page.locator("#results .mark.maintenance")).to_have_count(1)
    assert page.is_hidden("#banner")
    assert (page.input_value("#query"), len(page.loads)) == ("rack-2", 1)
    page.select_option("#state", "maintenance")
    assert page.url == f"{site.url}nodes?q=rack-2&state=maintenance"
    assert site.run("maintenance", "end", "gpu-0005").returncode == 0


def test_it_says_when_the_console_itself_is_gone(site, page):
    page.goto(start_console(site, name="second")[1])
    expect(page.locator("#page")).to_have_class("contact-live")
    assert site.stop("second", signal.SIGINT) == 0
    expect(page.locator("#page")).to_have_class("contact-lost")
    assert page.is_visible("#banner")


def test_hostile_names_stay_text_on_every_page_and_after_an_update(site, page, monkeypatch):
    """The aggregator refuses such names, so they are put into its answers on their way."""
    names = {old: f"{MARKUP}\u202e{old}" for old in ("gpu-0002", "rack-1", "first", "dgx-h100-ib")}

    def renaming(call):
        def renamed(client, *arguments):
            text = call(client, *(re.split("\u202e|u202e", one)[-1] for one in arguments))
            for old, new in names.items():
                text = text.replace(f'"{old}"', json.dumps(new))
            return text

        return renamed

    for call in ("status", "nodes", "node", "certifications", "report"):
        monkeypatch.setattr(DirectClient, call, renaming(getattr(DirectClient, call)))
    stack, anywhere = AsyncExitStack(), Endpoint("127.0.0.1", 0)
    console = serving(Connection(site.address), anywhere, flag="--listen")
    url = site.nodes.do(stack.enter_async_context(console)).url
    try:
        page.goto(url)
        site.run("maintenance", "start", "gpu-0002", "--for", "1h", "--reason", MARKUP)
        expect(page.locator("#notices")).to_contain_text(f"in maintenance: {MARKUP}")
        shown = f"{MARKUP}\\u202e"
        assert page.locator(".rack h4").first.inner_text() == f"{shown}rack-1"
        assert page.locator("img, #injected").count() == 0
        page.click("#map i.maintenance")
        expect(page.locator("#answer")).to_have_text(f"{shown}gpu-0002")
        expect(page.locator("#history .point").first).to_be_attached()
        for path in (page.url.removeprefix(url), "faults", "nodes", "runs"):
            page.goto(url + path)
            expect(page.locator("main")).to_contain_text(shown)
            assert page.locator("img, #injected").count() == 0
        page.click("#runs a:has-text('first')")
        expect(page.locator("h1")).to_contain_text(f"{shown}first")
    finally:
        site.nodes.do(stack.aclose())
        site.run("maintenance", "end", "gpu-0002")


def test_every_view_fits_a_phone_and_an_unknown_one_is_not_found(site, page):
    page.set_viewport_size({"width": 390, "height": 800})
    known = ["", "faults", "nodes", "nodes/gpu-0001", "runs", "runs/first", "runs/first/report"]
    for path in (*known, "nodes/gpu-9999", "runs/none/report", "elsewhere"):
        assert page.goto(site.url + path).status == (200 if path in known else 404)
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
