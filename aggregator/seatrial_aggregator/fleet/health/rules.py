"""An operator's own conditions for a healthy node, in CEL."""

import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import celpy
from pydantic import Field

from seatrial_aggregator.fleet.health.rule_fields import Shape, check_fields, variables
from seatrial_catalog.folders import files_in
from seatrial_catalog.results.findings import Finding, Status
from seatrial_catalog.results.health import NodeHealth
from seatrial_catalog.results.parts import Part
from seatrial_catalog.spec.cel import EvaluationError, Expression
from seatrial_catalog.spec.site_checks import load_site_checks
from seatrial_common import documents
from seatrial_common.errors import InputError
from seatrial_common.model import UserModel

_PROBES = ("gpu", "network", "host", "site")


class _Rule(UserModel):
    name: str = Field(min_length=1, max_length=63)
    when: str | None = None
    require: str
    severity: Literal["fail", "warn"] = "fail"
    message: str | None = None


class _RuleFile(UserModel):
    api_version: Literal["seatrial.dev/v1alpha1"]
    kind: Literal["HealthRules"]
    rules: tuple[_Rule, ...] = Field(min_length=1)


@dataclass(frozen=True)
class _CompiledRule:
    rule: _Rule
    when: Expression | None
    require: Expression

    def judge(self, bindings: Mapping[str, Any]) -> Finding | None:
        rule = self.rule
        try:
            if self.when and not self.when.holds(bindings):
                return None
            if self.require.holds(bindings):
                return self._finding(Status.PASS, "RuleMet", f"It meets `{rule.require}`.")
        except EvaluationError as error:
            return self._finding(Status.UNKNOWN, "RuleNotEvaluated", str(error))
        message = f"It does not meet `{rule.require}`. {rule.message or ''}".rstrip()
        return self._finding(Status(rule.severity), "RuleViolated", message)

    def _finding(self, status: Status, code: str, message: str) -> Finding:
        entity = Part(type="Rule", value=self.rule.name)
        return Finding(status=status, code=code, entity=entity, message=message)


@dataclass(frozen=True)
class HealthRules:
    rules: tuple[_CompiledRule, ...] = ()

    def judge(self, name: str, health: NodeHealth, labels: Mapping[str, str]) -> list[Finding]:
        """One finding for each rule that applies to the node."""
        if not self.rules:
            return []
        facts = dict(health.facts.items())
        bindings = {
            "name": name,
            "labels": dict(labels),
            "inventory": health.inventory.model_dump(mode="json", exclude_none=True),
            # A probe that is off has no facts: a rule about them must not hold by default.
            **{probe: facts.get(probe, {}) for probe in _PROBES},
        }
        return [finding for rule in self.rules if (finding := rule.judge(bindings))]


def load_rules(extra_dirs: Sequence[Path]) -> HealthRules:
    compiled: dict[str, _CompiledRule] = {}
    scope = variables(one.check for one in load_site_checks(extra_dirs).values())
    for path in files_in(extra_dirs, "rules"):
        for index, rule in enumerate(documents.load(path, _RuleFile).rules):
            place = f"{path}: rules[{index}]"
            if rule.name in compiled:
                raise InputError(f"{place}.name: another rule is named {rule.name!r}. Rename one.")
            when = None if rule.when is None else _compile(rule.when, f"{place}.when", scope)
            require = _compile(rule.require, f"{place}.require", scope)
            compiled[rule.name] = _CompiledRule(rule, when, require)
    return HealthRules(tuple(compiled.values()))


def _compile(source: str, place: str, scope: Mapping[str, Shape | None]) -> Expression:
    try:
        expression = Expression(source, variables=scope)
        check_fields(celpy.Environment().compile(source), scope)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    return expression


@dataclass(frozen=True)
class CachedRules(HealthRules):
    """Judges a report again only if its node's labels have changed."""

    _judged: dict[int, tuple[Mapping[str, str], list[Finding]]] = field(default_factory=dict)

    def judge(self, name: str, health: NodeHealth, labels: Mapping[str, str]) -> list[Finding]:
        if not self.rules:
            return []
        if not (held := self._judged.get(id(health))):
            weakref.finalize(health, self._judged.pop, id(health), None)
        if not held or held[0] != labels:
            held = self._judged[id(health)] = labels, super().judge(name, health, labels)
        return held[1]
