"""Builds the Certification or WorkloadRun that a command means, from its file and its flags."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from seatrial.options import flags
from seatrial.options.nodes import node_names
from seatrial_catalog.entries.workload_run import WorkloadRun
from seatrial_catalog.spec.certification import RETEST_CATEGORY, Certification, CertificationSpec
from seatrial_common import documents
from seatrial_common.errors import InputError, suggest
from seatrial_common.units import DURATIONS_AS_TEXT

_FLAGS = "the flags"
_NOT_OPTIONS = {
    "baseline": "--baseline",
    "categories": "--category",
    "suite": "--suite",
    "target": "--nodes or --selector",
    "thresholds": "--threshold",
}


@dataclass(frozen=True, kw_only=True)
class Submission:
    file: Path | None
    categories: Sequence[str]
    suite: str | None = None
    name: str | None = None
    nodes: Sequence[str] | None = None
    selector: Sequence[str] | None = None
    thresholds: Sequence[str] | None = None
    baseline: Path | None = None
    options: dict[str, object] = field(default_factory=dict)
    """Spec fields from flags, None where the flag is absent. They win over the whole file."""
    more_options: Sequence[str] | None = None
    """The same, as KEY=VALUE."""
    annotations: dict[str, str] = field(default_factory=dict)

    def certification(self) -> Certification:
        if self.file and self.categories:
            raise InputError("give a file or --category, not both.")
        if self.suite is not None and (self.file or self.categories):
            raise InputError("--suite takes the place of a file or --category. Give one of them.")
        if not (self.file or self.categories or self.nodes or self.suite is not None):
            raise InputError(
                "say what to run: a Certification file, --suite NAME or --category DOMAIN/VARIANT. "
                "`seatrial certification list-categories` shows them."
            )
        document = self._from_file(self.file) if self.file else self._from_categories()
        if self.name is not None:
            document.setdefault("metadata", {})["name"] = self.name
        if self.annotations:
            document.setdefault("metadata", {}).setdefault("annotations", {}).update(
                self.annotations
            )
        self._apply_flags(document["spec"])
        if self.baseline:
            document["spec"]["baseline"] = _baseline(self.baseline)
        return documents.validate(document, Certification, source=_FLAGS)

    def workload_run(self, orchestration: Mapping[str, object]) -> WorkloadRun:
        """`orchestration` is as `options`, for the fields under that key."""
        assert self.file
        parsed = documents.load(self.file, WorkloadRun)
        document = parsed.model_dump(mode="json", exclude_unset=True)
        if self.name is not None:
            document.setdefault("metadata", {})["name"] = self.name
        self._apply_flags(document["spec"])
        if given := {key: value for key, value in orchestration.items() if value is not None}:
            document["spec"].setdefault("orchestration", {}).update(given)
        return documents.validate(document, WorkloadRun, source=_FLAGS)

    @contextmanager
    def naming_the_file(self, caught: type[InputError] = InputError) -> Iterator[None]:
        """For errors that name a field of the spec, and do not know where the spec came from."""
        try:
            yield
        except caught as error:
            raise InputError(f"{self.file}: {error}" if self.file else str(error)) from None

    def _from_file(self, path: Path) -> dict[str, Any]:
        parsed = documents.load(path, Certification)
        return parsed.model_dump(mode="json", exclude_unset=True)

    def _from_categories(self) -> dict[str, Any]:
        categories = list(map(_category, self.categories or [RETEST_CATEGORY]))
        return {
            "apiVersion": "seatrial.dev/v1alpha1",
            "kind": "Certification",
            "spec": {"categories": categories} if self.suite is None else {"suite": self.suite},
        }

    def _apply_flags(self, spec: dict[str, Any]) -> None:
        target = spec.setdefault("target", {})
        if self.nodes:
            target["nodeNames"] = node_names(self.nodes)
            if not target["nodeNames"]:
                raise InputError("--nodes: it names no node. Leave it out to test all nodes.")
        if self.selector:
            if not (labels := flags.pairs(flags.items(self.selector), flag="--selector")):
                raise InputError("--selector: it names no label. Leave it out to test all nodes.")
            target["nodeSelector"] = target.get("nodeSelector", {}) | labels
        given = {key: value for key, value in self.options.items() if value is not None}
        for key, text in flags.pairs(self.more_options, flag="--option").items():
            if key in given:
                raise InputError(f"--option: {key} is also given by its own flag. Keep one.")
            given[key] = _option(key, text)
        thresholds: dict[str, str] = {}
        for metric, condition in map(_threshold, self.thresholds or ()):
            earlier = thresholds.get(metric)
            thresholds[metric] = f"({earlier}) && ({condition})" if earlier else condition
        spec |= given | {"thresholds": spec.get("thresholds", {}) | thresholds}
        for category in spec.get("categories", ()):
            own = category.get("options", {})
            for key in given:
                own.pop(key, None)
            for metric in thresholds:
                own.get("thresholds", {}).pop(metric, None)


def as_json(resource: Certification | WorkloadRun) -> str:
    return resource.model_dump_json(exclude_unset=True, context=DURATIONS_AS_TEXT)


def _baseline(path: Path) -> dict[str, Any]:
    from seatrial.saved_reports import load_report
    from seatrial_aggregator.report.compare.levels import baseline_from

    baseline = baseline_from(load_report(path), source=str(path))
    return baseline.model_dump(mode="json", exclude_defaults=True)


def _category(name: str) -> dict[str, str]:
    domain, slash, variant = name.partition("/")
    if not slash:
        from seatrial_catalog.entries.library import load_entries

        raise InputError(
            f"--category: {name!r} is not DOMAIN/VARIANT. {suggest(name, load_entries())}"
        )
    return {"domain": domain, "variant": variant}


def _option(key: str, text: str) -> object:
    known = {info.alias or name for name, info in CertificationSpec.model_fields.items()}
    if key in _NOT_OPTIONS:
        raise InputError(f"--option: give {key} with {_NOT_OPTIONS[key]}.")
    if key not in known:
        others = sorted(known.difference(_NOT_OPTIONS))
        raise InputError(f"--option: there is no {key!r:.80}. {suggest(key, others)}")
    nested = text.startswith(("[", "{"))
    return documents.parse_one(text, source=f"--option {key}") if nested else text


def _threshold(text: str) -> tuple[str, str]:
    """`METRIC=CONDITION`, or just a condition, which is about the first name in it."""
    keyed = re.fullmatch(r"\s*([A-Za-z]\w*)\s*[=:](?!=)(.*)", text, re.DOTALL)
    match = keyed or re.search(r"\b([A-Za-z]\w*)\b(?!\()", text)
    if not match or match[1] == "value":
        raise InputError(f"--threshold: write it like 'busBandwidthGBps >= 350', not {text!r}.")
    return match[1], (keyed[2] if keyed else text).strip()
