"""What the fault coordinator remembers across a restart, in the aggregator's state directory."""

import logging
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, ValidationError

from seatrial_catalog.results.events import Event
from seatrial_common.errors import InputError
from seatrial_common.model import Model
from seatrial_common.state_directory import refuse_if_newer

log = logging.getLogger(__name__)


class StoredEvents(Model):
    """This is a stored format: add to it, and change nothing."""

    schema_version: Literal[1] = 1
    events: dict[str, tuple[Event, ...]] = {}
    """Each node's last report, so that one which is off for repair still counts."""
    cleared_at: dict[str, AwareDatetime] = {}


def events_path(state: Path) -> Path:
    return state / "events.json"


def read_events(state: Path) -> StoredEvents:
    path = events_path(state)
    try:
        content = path.read_bytes()
        refuse_if_newer(path, content, known=1)
        return StoredEvents.model_validate_json(content)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None
    except ValidationError:
        log.warning("%s is damaged. The agents will send their faults again.", path)
    return StoredEvents()
