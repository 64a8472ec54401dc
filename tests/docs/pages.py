"""The manual's pages, read as a Markdown renderer reads them."""

import re
import shlex
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import Path

from markdown_it import MarkdownIt

from tests.support.needs import ROOT

_PROGRAM = re.compile(r"(?:^|\| )(?:kubectl )?seatrial (.*)")


@dataclass(frozen=True)
class Command:
    """A `seatrial` line of a shell script."""

    line: str
    arguments: list[str]
    saves_to: str | None
    exits: int


def shell_lines(script):
    return [line.strip() for line in script.replace("\\\n", "").splitlines() if line.strip()]


def commands_in(script):
    for line in shell_lines(script):
        if found := _PROGRAM.search(line):
            words = shlex.split(found[1], comments=True)
            promised = re.search(r"# exits (\d)", line)
            yield Command(
                line=line,
                arguments=list(takewhile(lambda word: word not in ("|", ">", "&"), words)),
                saves_to=dict(pairwise(words)).get(">"),
                exits=int(promised[1]) if promised else 0,
            )


class Page:
    def __init__(self, path: Path, text: str):
        self.path = path
        self.text = text
        self._tokens = MarkdownIt("commonmark").enable("table").parse(self.text)

    def __str__(self):
        """Its path below docs/, without the suffix."""
        return self.path.relative_to(ROOT).as_posix().removeprefix("docs/").removesuffix(".md")

    def section(self, title):
        return Page(self.path, self.text.split(f"\n## {title}\n")[1].partition("\n## ")[0])

    def without(self, title):
        return Page(self.path, self.text.replace(self.section(title).text, ""))

    def blocks(self, *languages):
        return [t.content for t in self._tokens if t.type == "fence" and t.info in languages]

    @cached_property
    def commands(self):
        return [one for script in self.blocks("sh", "") for one in commands_in(script)]

    @property
    def quoted(self):
        """What stands in backticks within a sentence or a table."""
        return [token.content for token in self._inline() if token.type == "code_inline"]

    @property
    def links(self):
        return [link for t in self._inline() if (link := t.attrGet("href") or t.attrGet("src"))]

    @property
    def anchors(self):
        """As GitHub makes them."""
        titles = (
            title.content for tag, title in pairwise(self._tokens) if tag.type == "heading_open"
        )
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    def _inline(self):
        return (child for token in self._tokens for child in token.children or ())


def read(path):
    return Page(path, path.read_text())


_PATHS = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PAGES = {str(page): page for page in map(read, _PATHS)}
