"""The aggregator's state in SQLite: the steps and reports of runs, the nodes and their histories.

It stores JSON and knows nothing of what is in it.
"""

import sqlite3
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from seatrial_common.database import DatabaseThread
from seatrial_common.disk_reserve import DiskReserve
from seatrial_common.errors import InputError

_MIGRATIONS = (
    """
CREATE TABLE epoch (value INTEGER NOT NULL);
INSERT INTO epoch VALUES (0);
CREATE TABLE nodes (name TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE runs (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, summary TEXT, report TEXT);
CREATE TABLE steps (id INTEGER PRIMARY KEY, run TEXT NOT NULL, step TEXT NOT NULL);
CREATE INDEX steps_by_run ON steps (run, id);
""",
    """
CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    node TEXT NOT NULL, shelf TEXT NOT NULL, at REAL NOT NULL, entry TEXT NOT NULL
);
CREATE INDEX history_by_node ON history (node, shelf, at);
CREATE INDEX history_by_age ON history (at);
CREATE TABLE runs_in_history (name TEXT PRIMARY KEY);
CREATE TABLE pruned_runs (name TEXT PRIMARY KEY);
CREATE TABLE attempts (node TEXT PRIMARY KEY, record TEXT NOT NULL);
""",
    """
CREATE TABLE results (node TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE fleet (id INTEGER PRIMARY KEY CHECK (id = 1), record TEXT NOT NULL);
""",
)
"""Each leads from the format of its index to the next."""

FORMAT = len(_MIGRATIONS)
"""The version of the tables and of the JSON in them, kept as SQLite's user_version."""

_TRIM_HISTORY = """
DELETE FROM history WHERE id IN (
    SELECT id FROM history WHERE node = ? AND shelf = ? ORDER BY at DESC, id DESC LIMIT -1 OFFSET ?
)
"""


class JournalError(Exception):
    pass


class HistoryRow(NamedTuple):
    node: str
    kind: str
    """The column `shelf`. Each kind has its own limit, so probes cannot push out verdicts."""
    at: float
    entry: str


class Journal:
    def __init__(self, state: Path) -> None:
        self.path = state / "journal.sqlite3"
        try:
            self._db = sqlite3.connect(self.path, check_same_thread=False)
        except sqlite3.Error as error:
            raise InputError(f"{self.path}: cannot open it: {error}.") from None
        try:
            self.epoch = self._open()
        except (sqlite3.Error, JournalError) as error:
            self._db.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                raise InputError(f"{self.path}: its disk is full. Free some space.") from None
            raise InputError(f"{self.path}: {error}. It was left as it is. {_WAY_OUT}") from None
        self._reserve = DiskReserve(state)
        self._reserve.take()
        self._thread = DatabaseThread(
            self._db, self.path, JournalError, make_room=self._reserve.release
        )

    def close(self) -> None:
        self._thread.close()
        self._reserve.release()

    async def require_room(self) -> None:
        """No work begins unless there is room to store how it ended."""
        if not await self._thread.transact(self._reserve.take):
            raise JournalError(f"cannot use {self.path}: its disk is full")

    async def begin_run(self, run: str, step: str) -> None:
        def write() -> None:
            self._db.execute("INSERT INTO runs (name) VALUES (?)", (run,))
            self._db.execute("INSERT INTO steps (run, step) VALUES (?, ?)", (run, step))

        await self.require_room()
        await self._thread.transact(write)

    async def append(self, run: str, step: str) -> None:
        await self._execute("INSERT INTO steps (run, step) VALUES (?, ?)", run, step)

    async def end_run(self, run: str, *, summary: str, report: str) -> None:
        await self._execute(
            "UPDATE runs SET summary = ?, report = ? WHERE name = ?", summary, report, run
        )

    async def runs(self) -> dict[str, str | None]:
        """Every run's summary, oldest first. A run that has not ended has none."""
        return dict(await self._execute("SELECT name, summary FROM runs ORDER BY id"))

    async def steps(self, run: str) -> list[str]:
        rows = await self._execute("SELECT step FROM steps WHERE run = ? ORDER BY id", run)
        return [step for (step,) in rows]

    async def report(self, run: str) -> str | None:
        rows = await self._execute("SELECT report FROM runs WHERE name = ?", run)
        return rows[0][0] if rows else None

    async def nodes(self) -> list[str]:
        return [record for (record,) in await self._execute("SELECT record FROM nodes")]

    async def save_nodes(self, records: Mapping[str, str]) -> None:
        statement = "INSERT OR REPLACE INTO nodes VALUES (?, ?)"
        await self._thread.transact(lambda: self._db.executemany(statement, records.items()))

    async def results(self) -> tuple[dict[str, str], str | None]:
        """The fleet's state: each node's, and what they share. None until it is first saved."""
        shared = await self._execute("SELECT record FROM fleet")
        nodes = dict(await self._execute("SELECT node, record FROM results"))
        return nodes, shared[0][0] if shared else None

    async def save_results(self, nodes: Mapping[str, str | None], *, shared: str | None) -> None:
        """None deletes a node's, and leaves what they share as it is."""

        def write() -> None:
            gone = [(name,) for name, record in nodes.items() if record is None]
            kept = [(name, record) for name, record in nodes.items() if record is not None]
            self._db.executemany("DELETE FROM results WHERE node = ?", gone)
            self._db.executemany("INSERT OR REPLACE INTO results VALUES (?, ?)", kept)
            if shared is not None:
                self._db.execute("INSERT OR REPLACE INTO fleet VALUES (1, ?)", (shared,))

        await self._thread.transact(write)

    async def delete_node(self, name: str) -> None:
        def delete() -> None:
            self._db.execute("DELETE FROM nodes WHERE name = ?", (name,))
            self._db.execute("DELETE FROM results WHERE node = ?", (name,))
            self._db.execute("DELETE FROM history WHERE node = ?", (name,))
            self._db.execute("DELETE FROM attempts WHERE node = ?", (name,))

        await self._thread.transact(delete)

    async def first_step(self, run: str) -> str:
        query = "SELECT step FROM steps WHERE run = ? ORDER BY id LIMIT 1"
        return str((await self._execute(query, run))[0][0])

    async def prune_run(self, run: str, *, remember: bool) -> None:
        def delete() -> None:
            self._db.execute("DELETE FROM runs WHERE name = ?", (run,))
            self._db.execute("DELETE FROM steps WHERE run = ?", (run,))
            self._db.execute("DELETE FROM runs_in_history WHERE name = ?", (run,))
            if remember:
                self._db.execute("INSERT OR IGNORE INTO pruned_runs VALUES (?)", (run,))

        await self._thread.transact(delete)

    async def pruned_runs(self) -> set[str]:
        return {name for (name,) in await self._execute("SELECT name FROM pruned_runs")}

    async def forget_pruned(self, runs: Iterable[str]) -> None:
        rows = [(name,) for name in runs]
        statement = "DELETE FROM pruned_runs WHERE name = ?"
        await self._thread.transact(lambda: self._db.executemany(statement, rows))

    async def runs_not_in_history(self) -> list[str]:
        query = """SELECT name FROM runs WHERE summary IS NOT NULL
            AND name NOT IN (SELECT name FROM runs_in_history) ORDER BY id"""
        return [name for (name,) in await self._execute(query)]

    async def add_history(
        self, rows: Collection[HistoryRow], *, most: int, run: str | None = None
    ) -> None:
        """Keep the newest `most` of each kind. A run's rows are added only once."""

        def write() -> None:
            mark = "INSERT OR IGNORE INTO runs_in_history VALUES (?)"
            if run and not self._db.execute(mark, (run,)).rowcount:
                return
            self._db.executemany("INSERT INTO history VALUES (NULL, ?, ?, ?, ?)", rows)
            self._db.executemany(_TRIM_HISTORY, {(row.node, row.kind, most) for row in rows})

        await self._thread.transact(write)

    async def history(self, node: str, *, since: float) -> list[str]:
        query = "SELECT entry FROM history WHERE node = ? AND at >= ? ORDER BY at, id"
        return [entry for (entry,) in await self._execute(query, node, since)]

    async def history_of_all(self, *, since: float, key: str, but: str) -> list[tuple[str, str]]:
        """Each node and entry, without the entries whose JSON has `but` under `key`."""
        query = """SELECT node, entry FROM history
            WHERE at >= ? AND json_extract(entry, ?) IS NOT ? ORDER BY at, id"""
        return await self._execute(query, since, f"$.{key}", but)

    async def history_at(
        self, kind: str, moments: Mapping[str, Iterable[float]]
    ) -> dict[str, list[str]]:
        """By node, its entries from exactly these moments."""
        query = "SELECT entry FROM history WHERE node = ? AND shelf = ? AND at = ? ORDER BY id"
        return await self._thread.transact(
            lambda: {
                node: [row[0] for at in own for row in self._db.execute(query, (node, kind, at))]
                for node, own in moments.items()
            }
        )

    async def expire_history(self, *, before: float) -> None:
        await self._execute("DELETE FROM history WHERE at < ?", before)

    async def attempts(self) -> dict[str, str]:
        return dict(await self._execute("SELECT node, record FROM attempts"))

    async def save_attempts(self, records: Mapping[str, str | None]) -> None:
        """None deletes a node's."""

        def write() -> None:
            for node, record in records.items():
                self._db.execute("DELETE FROM attempts WHERE node = ?", (node,))
                if record:
                    self._db.execute("INSERT INTO attempts VALUES (?, ?)", (node, record))

        await self._thread.transact(write)

    def _open(self) -> int:
        (found,) = self._db.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            raise JournalError(f"a newer Seatrial wrote it, in format {found}; this reads {FORMAT}")
        if found == 0 and self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            raise JournalError("it is some other program's database")
        if self._db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
            raise JournalError("it is damaged")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = FULL")
        if found < FORMAT:
            changes = "".join(_MIGRATIONS[found:])
            self._db.executescript(f"BEGIN; {changes} PRAGMA user_version = {FORMAT}; COMMIT;")
        with self._db:
            self._db.execute("UPDATE epoch SET value = value + 1")
            return int(self._db.execute("SELECT value FROM epoch").fetchone()[0])

    async def _execute(self, statement: str, *values: str | float) -> list[Any]:
        return await self._thread.transact(lambda: self._db.execute(statement, values).fetchall())


_WAY_OUT = "Restore it or run the release that wrote it, or move it away to start afresh."
