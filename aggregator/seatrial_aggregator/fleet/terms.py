"""The terms on which a check ran, so that a retest is no easier than what the node failed."""

import json
from typing import Self

from seatrial_aggregator.fleet.standings import Check
from seatrial_catalog.baseline import Baseline
from seatrial_catalog.model import Model
from seatrial_catalog.resolve import Category
from seatrial_catalog.spec import Scale


class Terms(Model):
    category: str
    scale: Scale
    options: str = "{}"
    """As JSON text, so that nodes can be grouped by their terms."""
    baseline: Baseline | None = None
    group: int = 0
    """The size of group in which it must run well, if its fault showed only in large ones."""

    @classmethod
    def of(cls, category: Category) -> Self:
        options = {**category.options, "thresholds": category.thresholds}
        return cls(
            category=category.name,
            scale=category.scale,
            options=json.dumps(options, sort_keys=True),
            baseline=category.baseline,
        )

    @property
    def check(self) -> Check:
        return self.category, self.scale
