"""The table that `dcgmi diag` prints without -j, in DCGM 2 to 4, as the document that -j gives.

The table has no error ids, so each is told from the words of its message.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from seatrial_catalog.readers.dcgm import DcgmReport, judge_documents
from seatrial_catalog.readers.dcgm_document import MONITOR, DcgmDocument
from seatrial_catalog.readers.lines import load_table
from seatrial_catalog.readers.senders import RECORD, ToolLines

_RAN = "Successfully ran diagnostic for group"
_FAILED = "Error: Unable to complete diagnostic"
_UNREACHABLE = "Error: unable to establish a connection to the specified host"
_HEADER = re.compile(r"\|\s+Diagnostic\s+\|\s+Result\s+\|")
_ITERATION = re.compile(r"Running iteration \d+ of \d+\.\.\.")
TABLE_LINES = ToolLines(
    markers=("| Diagnostic ", _FAILED, _UNREACHABLE),
    opening=re.compile(rf"{_HEADER.pattern}|{_RAN}|(?P<quoted>{_FAILED}|{_UNREACHABLE})"),
)
_ROW = re.compile(r"\|([^|]{1,60})\|(.{0,200}?)\|?")
_FOOTER = re.compile(r"\+-+\+-+\+")
_STATUS = r"(Pass|Fail|Warn|Skip|Not Run)"
_OF_ONE = re.compile(rf"([A-Za-z][A-Za-z _]{{0,20}}?) ?(\d{{1,10}}): {_STATUS}")
_OF_SEVERAL = re.compile(rf"{_STATUS} - (?:All|(GPU|CPU)s?: ([\d, ]+))")
_NOTE = re.compile(r"(Warning|Error|Info)(?:: ([A-Za-z][A-Za-z _]{0,20}?) ?(\d{1,10}))?")
_GPU = re.compile(r"GPU ?(\d{1,2})(?!\d)")
_WRAP = 45
"""dcgmi cuts a message after this many characters, even inside a word."""
_MAX_MESSAGE = 4000
_UNEXPLAINED = {"warning": "marked Fail, with no reason of its own.", "error_severity": MONITOR}

_Entity = tuple[str, str | None]
_WHOLE: _Entity = ("GPU", None)


@dataclass(slots=True)
class _Note:
    entity: _Entity | None
    text: str = ""


@dataclass(slots=True)
class _Test:
    name: str
    statuses: dict[_Entity, str] = field(default_factory=dict)
    notes: list[_Note] = field(default_factory=list)


@dataclass(slots=True)
class _Table:
    tests: list[_Test] = field(default_factory=list)
    metadata: dict[str, _Note] = field(default_factory=dict)
    errors: list[str] = field(default_factory=list)
    """What dcgmi said outside the table."""
    has_begun: bool = False
    has_ended: bool = False


class DcgmTableParser:
    """Takes one sender's lines."""

    def __init__(self) -> None:
        self.size = 0
        self._tables = [_Table()]
        self._note: _Note | None = None
        """The cell that the next row may continue."""

    @property
    def has_table(self) -> bool:
        return any(table.has_begun for table in self._tables)

    def reports(self) -> list[DcgmReport]:
        return [_report(table) for table in self._tables]

    def feed(self, line: str) -> None:
        text, table = line.strip(), self._tables[-1]
        is_header = bool(_HEADER.match(text))
        if is_header or text.startswith((_RAN, _FAILED, _UNREACHABLE)) or _ITERATION.match(text):
            if table.has_begun:
                self._tables.append(table := _Table())
                self.size += RECORD
            table.has_begun, self._note = is_header, None
        if is_header:
            return
        if not table.has_begun or table.has_ended:
            if text.startswith(("Error: ", "Aborting the iterative")) and not table.has_ended:
                table.errors.append(text[:_MAX_MESSAGE])
                self.size += RECORD
        elif _FOOTER.fullmatch(text):
            table.has_ended = True
        elif row := _ROW.fullmatch(text):
            self._row(table, row[1].strip(), row[2])
            self.size += 2
        elif text.endswith("|") and not text.startswith("|"):
            self._continue(f" {text[:-1]}")  # A message with a line break in it.

    def _row(self, table: _Table, name: str, cell: str) -> None:
        value, test = " ".join(cell.split()), table.tests[-1] if table.tests else None
        if note := _NOTE.fullmatch(name):
            self._note = _Note((note[2], note[3]) if note[2] else None)
            if test and note[1] != "Info":
                test.notes.append(self._note)
            self._continue(cell)
        elif name.endswith(("Version", "Detected")):
            self._note = table.metadata[name] = _Note(None, value)
        elif name and not name.startswith("---"):
            table.tests.append(_Test(name, _statuses(value) or {_WHOLE: value}))
            self._note = None
        elif not name and test and (statuses := _statuses(value)):
            test.statuses |= statuses
            self._note = None
        elif not name:
            self._continue(cell)

    def _continue(self, cell: str) -> None:
        if self._note and len(self._note.text) < _MAX_MESSAGE:
            self._note.text += cell[1:].rstrip().ljust(_WRAP)


def _statuses(value: str) -> dict[_Entity, str]:
    if one := _OF_ONE.fullmatch(value):
        return {(one[1], one[2]): one[3]}
    if not (several := _OF_SEVERAL.fullmatch(value)):
        return {}
    if not several[2]:
        return {_WHOLE: several[1]}
    return {(several[2], number): several[1] for number in re.findall(r"\d+", several[3])}


def _report(table: _Table) -> DcgmReport:
    version, ids = (table.metadata.get(key) for key in ("DCGM Version", "GPU Device IDs Detected"))
    document = {
        "DCGM Diagnostic": {
            "test_categories": [{"tests": [_test_json(test) for test in table.tests]}],
            "runtime_error": next((e for e in table.errors if _UNREACHABLE not in e), None),
        },
        "version": version and version.text,
        "GPU Device IDs": ids.text if ids else "",
    }
    unreadable = None if table.has_ended else "its table is missing or cut off"
    return judge_documents(
        [DcgmDocument.model_validate(document)], unreadable, output="\n".join(table.errors)
    )


def _test_json(test: _Test) -> dict[str, object]:
    problems: dict[_Entity, list[dict[str, object]]] = {}
    for note in test.notes:
        for entity, problem in _problems(note, test):
            problems.setdefault(entity, []).append(problem)
    results = []
    for entity in dict.fromkeys([*test.statuses, *problems]):
        status = test.statuses.get(entity) or test.statuses.get(_WHOLE, "Warn")
        own = problems.get(entity, [])
        if status in ("Fail", "Warn") and not own:
            others = [said for other, said in test.statuses.items() if other != _WHOLE]
            if entity == _WHOLE and (problems or status in others):
                continue
            # One GPU's error can make dcgmi mark all of them.
            own = [_UNEXPLAINED] if problems and status == "Fail" else []
        if entity != _WHOLE or own or status != "Skip" or len(test.statuses) == 1:
            results.append(
                {"entity_group": entity[0], "entity_id": entity[1], "status": status}
                | {"warnings": own}
            )
    return {"name": test.name, "results": results}


def _problems(note: _Note, test: _Test) -> Iterator[tuple[_Entity, dict[str, object]]]:
    """Before 3.3, one cell holds all of a GPU's errors."""
    text = " ".join(note.text.split())
    unspaced = text.replace(" ", "")
    failed = [entity for entity, status in test.statuses.items() if status == "Fail"]
    named = _GPU.search(text)
    entity = note.entity or (named and ("GPU", named[1]))
    entity = entity or (failed[0] if len(failed) == 1 else _WHOLE)
    ids = [error_id for error_id, words in _messages().items() if words.search(unspaced)]
    for error_id in ids or [0]:
        yield entity, {"warning": text, "error_id": error_id or None}


@cache
def _messages() -> dict[int, re.Pattern[str]]:
    """Without spaces, which are lost where a message is wrapped or pasted."""
    rows = load_table("dcgm_errors")["messages"]
    return {key: re.compile(row.replace(" ", ""), re.IGNORECASE) for key, row in rows.items()}
