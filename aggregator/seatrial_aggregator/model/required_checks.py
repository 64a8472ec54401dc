"""A check of which a node must hold a pass, in a form that a client can be given."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Self, get_args

from seatrial_aggregator.model.check_results import CheckResult
from seatrial_aggregator.model.conditions import Gap, Load, SharedLoad, load_of
from seatrial_catalog.entries.category import Category
from seatrial_catalog.results.health import Device, Feature
from seatrial_catalog.spec.certification import Scale
from seatrial_common.model import Model


class RequiredCheck(Model):
    category: str
    scale: Scale
    is_at_one_scale: bool = False
    """Only a pass at this scale counts: the scale was chosen, or the suite runs several."""
    gpu_only: bool = False
    needs: Feature | None = None
    loads: dict[Device, SharedLoad]
    thresholds: dict[str, str] = {}

    @classmethod
    def all_of(cls, categories: Sequence[Category]) -> tuple[Self, ...]:
        return tuple(
            cls(
                category=one.name,
                scale=one.scale,
                is_at_one_scale=one.scale is not Scale.DIAGNOSE
                or any(
                    other.name == one.name and other.scale is not one.scale for other in categories
                ),
                gpu_only=one.gpu_only,
                needs=one.needs,
                loads={device: load_of(one, device, None) for device in get_args(Device)},
                thresholds=one.thresholds,
            )
            for one in categories
        )

    def applies_to(self, device: Device, features: Collection[Feature]) -> bool:
        return not (self.gpu_only and device == "cpu") and (
            not self.needs or self.needs in features
        )

    def is_run_at(self, scale: Scale) -> bool:
        if scale is self.scale or self.is_at_one_scale:
            return scale is self.scale
        return Scale.INTRA_NODE not in (scale, self.scale)

    def gap_of(self, result: CheckResult, device: Device) -> Gap | None:
        """Why a pass of its category is too easy."""
        if gap := result.gap or (result.load and _gap(result.load, self.loads[device])):
            return gap
        if self.thresholds and not self.thresholds.items() <= (result.thresholds or {}).items():
            return Gap.OTHER_THRESHOLDS
        return None


@lru_cache(maxsize=1024)
def _gap(load: Load, full: Load) -> Gap | None:
    """A site's NCCL settings and its use of NVLink are its own choice, so neither is required."""
    return load.gap_to(replace(full, env=load.env, nvlink=False))
