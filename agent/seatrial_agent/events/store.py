"""The ledger's file in the agent's state directory."""

import asyncio
import logging
from pathlib import Path

from seatrial_agent.events.ledger import StoredLedger
from seatrial_common.durable import replace_file
from seatrial_common.errors import InputError
from seatrial_common.retrying import LastProblem
from seatrial_common.state_directory import refuse_if_newer

log = logging.getLogger(__name__)

_LARGEST_BYTES = 16 << 20


class DamagedLedgerError(InputError):
    pass


def ledger_path(state_dir: Path) -> Path:
    return state_dir / "events.json"


def read_ledger(path: Path) -> StoredLedger | None:
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_BYTES)
        refuse_if_newer(path, content, known=1)
        return StoredLedger.model_validate_json(content)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    except ValueError:
        raise DamagedLedgerError(
            f"{path}: it is damaged. Restart the agent, which renames it and starts a new one."
        ) from None


class LedgerFile:
    def __init__(self, state_dir: Path) -> None:
        self._path = ledger_path(state_dir)
        self._saved: StoredLedger | None = None
        self._problem = LastProblem()

    def load(self) -> StoredLedger:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._saved = read_ledger(self._path)
            except DamagedLedgerError:
                # The probes and the aggregator give the faults again.
                aside = self._path.replace(self._path.with_suffix(".damaged"))
                log.warning("%s was damaged, and is now %s.", self._path, aside.name)
        except OSError as error:
            raise InputError(f"{self._path}: cannot keep state there: {error.strerror}.") from None
        return self._saved or StoredLedger()

    async def save(self, ledger: StoredLedger) -> bool:
        """A full disk must not keep a fault from being published, so it is not an error."""
        if ledger == self._saved:
            return True
        content = ledger.model_dump_json(exclude_none=True)
        writing = asyncio.ensure_future(asyncio.to_thread(replace_file, self._path, content))
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            # Or this write could land on top of the next agent's.
            await asyncio.gather(writing, return_exceptions=True)
            raise
        except OSError as error:
            if self._problem.is_new(error.strerror):
                log.warning("Cannot write %s: %s.", self._path, error.strerror)
            return False
        self._saved = ledger
        self._problem.clear()
        return True
