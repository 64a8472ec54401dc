"""Whatever the manual names is there: pages, files, commands, flags and metrics."""

import re

import pytest

from seatrial_catalog.entries.library import load_entries
from tests.docs.in_process import ROOT_COMMAND, every_command, find, flags_of, subcommands
from tests.docs.pages import PAGES, commands_in, read, shell_lines
from tests.support.needs import ROOT

each_page = pytest.mark.parametrize("page", PAGES.values(), ids=str)

CATALOG = load_entries()
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]*")
OTHER_PROGRAMS_FLAGS = {
    "install": {"--constraint", "--create-namespace", "--force-conflicts", "--take-ownership"},
    "operate": {"--take-ownership"},
    "quarantine": {"--reuse-values"},
    "reference/analyze": {"--host", "--json"},
    "reference/deployment": {"--secret", "--target"},
    "reference/nvcre": set(
        "--cert-file --cleanup --junit-file --node-list --results-bundle --results-file --setup "
        "--timeout --topology-domain".split()
    ),
    "slurm": {"--exclusive", "--ntasks", "--ntasks-per-node"},
    "reference/workloads": {"--timeout", "--enable-heartbeat"},
}
IN_THE_TREE = re.compile(
    r"(?:agent|aggregator|benchmarks|catalog|cli|docs|manifests|proto|simulator|tests|tools)/[\w./-]*"
)


def snippets(page):
    return [*page.quoted, *(line for script in page.blocks("sh") for line in shell_lines(script))]


@pytest.mark.parametrize("page", [*PAGES.values(), read(ROOT / "CHANGELOG.md")], ids=str)
def test_links_lead_to_a_file_and_a_heading(page):
    by_path = {one.path: one for one in [*PAGES.values(), page]}

    def leads_somewhere(link):
        file, _, anchor = link.partition("#")
        path = (page.path.parent / file).resolve() if file else page.path
        return path.exists() and (not anchor or anchor in by_path[path].anchors)

    inward = [link for link in page.links if "://" not in link]
    assert [link for link in inward if not leads_somewhere(link)] == []


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in PAGES["README"].links}
    assert {f"docs/{name}.md" for name in PAGES if name != "README"} - linked == set()


@each_page
def test_files_and_make_targets_exist(page):
    words = [word for snippet in snippets(page) for word in snippet.split()]
    paths = [word for word in words if IN_THE_TREE.fullmatch(word) and "NAME" not in word]
    assert [path for path in paths if not (ROOT / path).exists()] == []
    rules = "".join((ROOT / name).read_text() for name in ("Makefile", "images/images.mk"))
    targets = re.findall(r"^([\w-]+):", rules, re.MULTILINE)
    made = [found[1] for one in snippets(page) if (found := re.search(r"\bmake ([a-z0-9-]+)", one))]
    assert set(made) <= set(targets)


@each_page
def test_benchmarks_and_tools_take_the_flags_that_they_are_given(page):
    for snippet in snippets(page):
        if found := re.search(r"python (?:-m )?(benchmarks|tools)[./](\w+)(.*)", snippet):
            source = (ROOT / found[1] / f"{found[2]}.py").read_text()
            assert [flag for flag in FLAG.findall(found[3]) if f'"{flag}"' not in source] == []


def test_the_index_has_every_benchmark():
    listed = {name for name in PAGES["measurements"].quoted if name.startswith("benchmarks.")}
    assert listed == {f"benchmarks.{path.stem}" for path in ROOT.glob("benchmarks/*.py")}


def parse(arguments):
    command, rest = find(arguments)
    if command is ROOT_COMMAND:
        # These act as soon as they are parsed, and one changes the user's shell.
        assert set(rest) <= flags_of(command), arguments
    else:
        command.make_context("seatrial", rest)
    assert not (subcommands(command) and rest and rest[0][0] != "-"), arguments


@each_page
def test_command_lines_parse(page):
    for command in page.commands:
        parse(command.arguments)


def test_the_examples_in_help_parse():
    for command in every_command():
        for example in commands_in((command.help or "").partition("Examples:")[2]):
            parse(example.arguments)


@each_page
def test_commands_and_flags_in_sentences_exist(page):
    offered = {flag for command in every_command() for flag in flags_of(command)}
    for text in page.quoted:
        if text.startswith("seatrial "):
            command, rest = find(text.split()[1:])
            assert not (subcommands(command) and rest and rest[0][0] != "-"), text
            assert set(FLAG.findall(text)) <= flags_of(command), text
        elif text.startswith("--"):
            assert set(FLAG.findall(text)) <= offered | OTHER_PROGRAMS_FLAGS.get(str(page), set())


def test_nothing_is_offered_that_help_does_not_explain():
    for command in every_command():
        assert not command.hidden
        options = [one for one in command.params if one.opts[0].startswith("-")]
        assert [one.opts for one in options if one.hidden or not one.help] == []


@each_page
def test_metrics_and_categories_exist(page):
    # tests/aggregator/metrics holds the tables of metrics.md to what the services export.
    metrics = re.findall(r"^\| `(seatrial_\w+)`", PAGES["reference/metrics"].text, re.MULTILINE)
    assert {text for text in page.quoted if re.fullmatch(r"seatrial_\w+", text)} <= set(metrics)
    domains = "|".join({name.partition("/")[0] for name in CATALOG})
    named = {text for text in page.quoted if re.fullmatch(rf"({domains})/[\w-]+", text)}
    assert named - {"compute/cutlass-gemm"} <= CATALOG.keys()
