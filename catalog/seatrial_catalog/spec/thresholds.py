"""A user's thresholds: for each metric, a CEL condition that a good measurement meets."""

import math
from collections.abc import Collection, Mapping
from typing import Self

from seatrial_catalog.spec.cel import EvaluationError, Expression
from seatrial_catalog.spec.storage import ALONE, TOGETHER, metric_of, split_metric
from seatrial_common.errors import InputError

MAX_STEPS = 2_000
"""Fewer than a rule gets, as a threshold is evaluated for every trial of every round."""


class Threshold:
    """Reads the metric as `value` or by its own name."""

    def __init__(self, metric: str, source: str, *, measured: Collection[str]) -> None:
        self.metric = metric
        self.source = source
        base, folder = split_metric(metric)
        in_folder = (name for name in measured if folder and split_metric(name)[1] == folder)
        self._short = {split_metric(name)[0]: name for name in in_folder}
        """A threshold for all storage folders leaves the folder out of its names."""
        names = ["value", *measured, *self._short]
        self._expression = Expression(source, variables=names, steps=MAX_STEPS)
        example = f'Write a condition such as "value >= 350" for {metric}.'
        if not self._expression.variables & {"value", metric, base}:
            raise InputError(f"{source!r} does not look at the measurement. {example}")
        try:
            # Unequal and not round, so that a valid expression does not divide by zero here.
            self._evaluate({name: math.pi + place for place, name in enumerate(measured)})
        except EvaluationError as error:
            raise InputError(f"{source!r} cannot be evaluated: {error}. {example}") from None

    @classmethod
    def on_storage(cls, metric: str, source: str) -> Self:
        """It may read only what one trial measures in one folder."""
        base, folder = split_metric(metric)
        bases = ALONE if base in ALONE else TOGETHER
        return cls(metric, source, measured=[metric_of(b, folder) if folder else b for b in bases])

    def is_met(self, metrics: Mapping[str, float]) -> bool | None:
        """None where the measurement is missing or not a number, which is never a pass."""
        finite = {name: value for name, value in metrics.items() if math.isfinite(value)}
        if self.metric not in finite:
            return None
        try:
            return self._evaluate(finite)
        except EvaluationError:
            return None

    def _evaluate(self, metrics: Mapping[str, float]) -> bool:
        short = {name: metrics[full] for name, full in self._short.items() if full in metrics}
        return self._expression.holds({**metrics, **short, "value": metrics[self.metric]})
