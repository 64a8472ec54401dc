"""Log profiles: which lines of a framework's log are steps, checkpoints and endings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from seatrial_catalog.folders import files_in
from seatrial_catalog.readers.goodput import patterns
from seatrial_common import documents
from seatrial_common.errors import InputError, suggest
from seatrial_common.model import UserModel

_DATA = Path(__file__).with_name("data")
MAX_PROFILES = 32
_MEASURES = (
    *("seconds", "milliseconds", "loss", "tflops", "tokensPerSecond", "mfu", "total"),
    *("gradNorm", "lossScale", "skipped", "nanSteps", "batchSize", "sequenceLength"),
)


def _capturing(*names: str, must: str = "") -> AfterValidator:
    return AfterValidator(partial(patterns.check, may_capture=names, must_capture=must))


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_MANY = Field(max_length=16), BeforeValidator(_one_or_many)
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9.-]{0,62}$")]
_Plain = Annotated[str, _capturing()]
_Lines = Annotated[tuple[_Plain, ...], *_MANY]
_Steps = Annotated[tuple[Annotated[str, _capturing("step", *_MEASURES, must="step")], ...], *_MANY]
_Measures = Annotated[tuple[Annotated[str, _capturing(*_MEASURES)], ...], *_MANY]
_Reports = Annotated[tuple[Annotated[str, _capturing("values", *_MEASURES)], ...], *_MANY]
_Bar = Annotated[str, _capturing("step", "total", "elapsed", "seconds", "perSecond", must="step")]
_AtAStep = Annotated[tuple[Annotated[str, _capturing("step")], ...], *_MANY]
_Checkpoints = Annotated[
    tuple[Annotated[str, _capturing("step", "seconds", "milliseconds")], ...], *_MANY
]


class Patterns(UserModel):
    start: _Lines = ()
    restore: _AtAStep = ()
    step: _Steps = ()
    progress: Annotated[tuple[_Bar, ...], *_MANY] = ()
    report: _Reports = ()
    """A step's line that has no number. It takes the progress bar's, or else is counted."""
    step_fields: _Measures = ()
    """Looked for on a step's line, where any may be absent."""
    before_step: _Measures = ()
    """Lines of their own, which describe the next step to be logged."""
    checkpoint_start: _Checkpoints = ()
    checkpoint_handed_off: _Checkpoints = ()
    """An asynchronous save no longer holds training up."""
    checkpoint_done: _Checkpoints = ()
    checkpoint_timer: _Checkpoints = ()
    evaluation: _Lines = ()
    diverged: _AtAStep = ()
    """The trainer stops because a number is not finite."""
    exited: _Lines = ()
    killed: _Lines = ()
    cancelled: _Lines = ()


class LogProfile(UserModel):
    schema_version: int = Field(ge=1, le=1)
    name: Name
    aliases: tuple[Name, ...] = ()
    description: str = ""
    measures: Literal["goodput", "bandwidth"] = "goodput"
    """Bandwidth is read from nccl-tests' table, by the reader that `analyze` uses."""
    warmup_steps: int = Field(default=0, ge=0, le=100_000)
    skips_silently: bool = False
    """Its lines do not say when loss scaling skipped a step."""
    dialects: dict[Name, _Plain] = Field(default={}, max_length=16)
    """Forks that log alike, each with a line that only it prints."""
    patterns: Patterns = Field(default_factory=Patterns)

    @property
    def expressions(self) -> list[str]:
        return [*self.dialects.values(), *(one for _, many in self.patterns for one in many)]

    @model_validator(mode="after")
    def _patterns_suit_the_measure(self) -> Self:
        if self.measures == "goodput" and not (self.patterns.step or self.patterns.report):
            raise ValueError("patterns.step: this field is required.")
        if self.measures == "bandwidth" and self.patterns.model_fields_set:
            raise ValueError("patterns: bandwidth is read from nccl-tests' table. Remove them.")
        return self


@dataclass(frozen=True)
class LogProfiles:
    """In order of precedence."""

    profiles: tuple[LogProfile, ...]

    def get(self, name: str, *, measures: str | None = None) -> LogProfile:
        fitting = [one for one in self.profiles if measures in (None, one.measures)]
        by_name = {each: one for one in reversed(fitting) for each in (*one.aliases, one.name)}
        if name not in by_name:
            kind = f"{measures} log profile" if measures else "log profile"
            raise InputError(f"no {kind} is named {name!r:.80}. {suggest(name, by_name)}")
        return by_name[name]


def load_log_profiles(extra_dirs: Sequence[Path] = ()) -> LogProfiles:
    """Those in each `DIR/log-profiles` come first, and replace a built-in one of the same name."""
    own: dict[str, LogProfile] = {}
    cost = 0
    for path in files_in(extra_dirs, "log-profiles"):
        for profile in _read(path):
            if own.setdefault(profile.name, profile) is not profile:
                raise InputError(f"{path}: name: {profile.name} is defined twice. Rename one.")
            cost += patterns.instructions(profile.expressions)
            if cost > patterns.MAX_INSTRUCTIONS_IN_ALL or len(own) > MAX_PROFILES:
                raise InputError(
                    f"{path}: with {profile.name}, your log profiles pass the limit of "
                    f"{MAX_PROFILES} profiles or {patterns.MAX_INSTRUCTIONS_IN_ALL:,} RE2 "
                    "instructions in all. Remove some, or shorten their patterns."
                )
    for profile in _built_in():
        if mine := own.get(profile.name):
            own[mine.name] = mine.model_copy(update={"aliases": mine.aliases + profile.aliases})
    return LogProfiles((*own.values(), *(one for one in _built_in() if one.name not in own)))


@cache
def launcher_patterns() -> Patterns:
    """How jobs end under torchrun, DeepSpeed and Slurm. Every profile has these too."""
    return documents.load(_DATA / "launchers.yaml", Patterns)


@cache
def _built_in() -> tuple[LogProfile, ...]:
    return tuple(_read(_DATA / "log_profiles.yaml"))


def _read(path: Path) -> list[LogProfile]:
    return documents.load_all(path, LogProfile, what="a log profile")
