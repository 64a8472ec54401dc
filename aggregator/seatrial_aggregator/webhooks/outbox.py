"""What has been announced, and what is queued for each receiver, in SQLite. A stored format.

It has a file and a thread of its own, so that a long queue never delays the journal. It holds no
URL and no key: a receiver is known by its name.
"""

import secrets
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from seatrial_common.database import DatabaseThread
from seatrial_common.errors import InputError

FORMAT = 1
MOST_QUEUED = 50_000
"""Events for one receiver: five for each node of the largest fleet."""
LONGEST_QUEUED_SECONDS = 7 * 86400

_TABLES = f"""
BEGIN;
CREATE TABLE announced (key TEXT PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE receivers (
    name TEXT PRIMARY KEY, dropped INTEGER NOT NULL DEFAULT 0,
    message TEXT, last_event INTEGER, dropped_told INTEGER
);
CREATE TABLE queue (
    id INTEGER PRIMARY KEY AUTOINCREMENT, receiver TEXT NOT NULL, at REAL NOT NULL,
    event TEXT NOT NULL
);
CREATE INDEX queue_by_receiver ON queue (receiver, id, at);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_SURPLUS = """
DELETE FROM queue WHERE receiver = :name AND (at < :oldest OR id <= (
    SELECT id FROM queue WHERE receiver = :name ORDER BY id DESC LIMIT 1 OFFSET :most
))
"""


class OutboxError(Exception):
    pass


class Message(NamedTuple):
    """The same in every attempt to deliver it, across restarts too."""

    id: str
    events: Sequence[str]
    dropped: int
    """Events before these that the queue had no room for."""


class Backlog(NamedTuple):
    events: int
    dropped: int


class Outbox:
    def __init__(self, state: Path) -> None:
        self.path = state / "webhooks.sqlite3"
        try:
            self._db = self._open()
        except (sqlite3.Error, OutboxError) as error:
            raise InputError(
                f"{self.path}: {error}. It was left as it is. Run the release that wrote it, or "
                "move it away: the open faults are then announced again."
            ) from None
        self._thread = DatabaseThread(self._db, self.path, OutboxError)

    def close(self) -> None:
        self._thread.close()

    async def announced(self) -> dict[str, str]:
        return await self._thread.transact(
            lambda: dict(self._db.execute("SELECT * FROM announced"))
        )

    async def add(
        self,
        announced: Mapping[str, str | None],
        queued: Mapping[str, Sequence[str]],
        now: float,
    ) -> None:
        """None deletes a record. `queued` names every receiver, and any other is forgotten."""

        def write() -> None:
            run, run_many = self._db.execute, self._db.executemany
            gone = [(key,) for key, record in announced.items() if record is None]
            run_many("DELETE FROM announced WHERE key = ?", gone)
            kept = [(key, record) for key, record in announced.items() if record is not None]
            run_many("INSERT OR REPLACE INTO announced VALUES (?, ?)", kept)
            for (name,) in run("SELECT name FROM receivers").fetchall():
                if name not in queued:
                    run("DELETE FROM receivers WHERE name = ?", (name,))
                    run("DELETE FROM queue WHERE receiver = ?", (name,))
            for name, events in queued.items():
                run("INSERT OR IGNORE INTO receivers (name) VALUES (?)", (name,))
                run_many(
                    "INSERT INTO queue VALUES (NULL, ?, ?, ?)", ((name, now, e) for e in events)
                )
                self._trim(name, now)

        await self._thread.transact(write)

    async def backlogs(self) -> dict[str, Backlog]:
        query = """SELECT name, count(id), dropped
            FROM receivers LEFT JOIN queue ON receiver = name GROUP BY name"""
        rows = await self._thread.transact(lambda: self._db.execute(query).fetchall())
        return {name: Backlog(*rest) for name, *rest in rows}

    async def next_message(
        self, name: str, now: float, *, most_events: int, most_bytes: int
    ) -> Message | None:
        """The one that is under way, or else a new one of the oldest events."""

        def begin() -> Message | None:
            self._trim(name, now)
            if message := self._under_way(name):
                return message
            query = "SELECT id, length(event) FROM queue WHERE receiver = ? ORDER BY id LIMIT ?"
            last, total = None, 0
            for id_, size in self._db.execute(query, (name, most_events)).fetchall():
                if (total := total + size) > most_bytes and last:
                    break
                last = id_
            if last:
                self._db.execute(
                    "UPDATE receivers SET message = ?, last_event = ?, dropped_told = dropped "
                    "WHERE name = ?",
                    (f"msg_{secrets.token_hex(12)}", last, name),
                )
            return self._under_way(name)

        return await self._thread.transact(begin)

    async def delivered(self, name: str, message: Message) -> None:
        def write() -> None:
            self._db.execute(
                "DELETE FROM queue WHERE receiver = ?1 AND id <= "
                "(SELECT last_event FROM receivers WHERE name = ?1 AND message = ?2)",
                (name, message.id),
            )
            self._db.execute(
                "UPDATE receivers SET message = NULL, dropped = max(dropped - ?, 0) WHERE name = ?",
                (message.dropped, name),
            )

        await self._thread.transact(write)

    async def requeue(self, name: str) -> None:
        """Its events go back to the queue, for other messages."""
        await self._thread.transact(lambda: self._forget_message(name))

    def _under_way(self, name: str) -> Message | None:
        query = """SELECT message, dropped_told, event FROM receivers JOIN queue ON receiver = name
            WHERE name = ? AND message IS NOT NULL AND id <= last_event ORDER BY id"""
        rows = self._db.execute(query, (name,)).fetchall()
        return Message(rows[0][0], [row[2] for row in rows], rows[0][1]) if rows else None

    def _trim(self, name: str, now: float) -> None:
        limits = {"name": name, "oldest": now - LONGEST_QUEUED_SECONDS, "most": MOST_QUEUED}
        if count := self._db.execute(_SURPLUS, limits).rowcount:
            statement = "UPDATE receivers SET dropped = dropped + ? WHERE name = ?"
            self._db.execute(statement, (count, name))
            # An id must never stand for two different messages.
            self._forget_message(name)

    def _forget_message(self, name: str) -> None:
        self._db.execute("UPDATE receivers SET message = NULL WHERE name = ?", (name,))

    def _open(self) -> sqlite3.Connection:
        db = sqlite3.connect(self.path, check_same_thread=False)
        try:
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found > FORMAT:
                raise OutboxError(f"a newer Seatrial wrote it, in format {found}")
            if db.execute("PRAGMA quick_check(1)").fetchone() != ("ok",):
                raise OutboxError("it is damaged")
            db.execute("PRAGMA synchronous = FULL")
            if not found:
                db.executescript(_TABLES)
        except (sqlite3.Error, OutboxError):
            db.close()
            raise
        return db
