"""Runs SQLite's transactions on one thread, so that a slow disk never stalls the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)


class DatabaseThread:
    """Takes over an open connection. Transactions run in the order in which they were asked for."""

    def __init__(
        self,
        db: sqlite3.Connection,
        path: Path,
        error: type[Exception],
        *,
        make_room: Callable[[], bool] = lambda: False,
    ) -> None:
        """`error` is raised in place of SQLite's own.

        On a full disk, a transaction is tried again if `make_room` says that it freed some space.
        """
        self._db, self._path, self._error, self._make_room = db, path, error, make_room
        self._thread = ThreadPoolExecutor(1, path.stem)

    def close(self) -> None:
        self._thread.shutdown()
        self._db.close()

    async def transact(self, work: Callable[[], T]) -> T:
        def commit() -> T:
            try:
                with self._db:
                    return work()
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", None) in _NO_ROOM and self._make_room():
                    return commit()
                raise self._error(f"cannot use {self._path}: {error}") from error

        # Shielded, so that a write is not lost when the task that asked for it is cancelled.
        return await asyncio.shield(asyncio.wrap_future(self._thread.submit(commit)))
