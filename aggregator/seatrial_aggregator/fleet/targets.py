"""Which nodes a spec means."""

from collections.abc import Mapping

from seatrial_aggregator.fleet.scheduler import Scheduler
from seatrial_catalog.results.scheduling import KUBERNETES
from seatrial_catalog.spec.certification import Target
from seatrial_common.errors import InputError, suggest

Labels = Mapping[str, dict[str, str]]


def select(target: Target, labels: Labels, scheduler: Scheduler) -> list[str]:
    listings = scheduler.listings if scheduler.scheduling == KUBERNETES else None
    if target.taint_selectors and listings is None:
        raise InputError("spec.target.taintSelectors: only Kubernetes has taints. Remove it.")
    if not labels and listings is not None:
        raise InputError("no Node has GPUs, or the label nvidia.com/gpu.present=true.")
    if not labels:
        raise InputError("no agent has connected to this aggregator, so there is nothing to test.")
    for name in target.node_names:
        if name not in labels:
            raise InputError(
                f"spec.target.nodeNames: no node is named {name!r}. {suggest(name, labels)}"
            )
    named = dict.fromkeys(target.node_names) or labels
    chosen = [name for name in named if target.matches_labels(labels[name])]
    if chosen and listings is not None:
        chosen = [name for name in chosen if target.matches_taints(listings[name].taints)]
        if not chosen:
            raise InputError("spec.target.taintSelectors: no selected node has these taints.")
    if chosen:
        return chosen
    raise InputError(
        f"spec.target matches none of the {len(labels)} nodes{_why_not(target, labels)}"
    )


def _why_not(target: Target, labels: Labels) -> str:
    wanted: list[tuple[str, tuple[str, ...]]] = [
        (key, (value,)) for key, value in target.node_selector.items()
    ]
    wanted += [
        (requirement.key, requirement.values)
        for requirement in target.match_expressions
        if requirement.operator in ("In", "Exists")
    ]
    for key, values in wanted:
        present = {own[key] for own in labels.values() if key in own}
        if not present:
            keys = {other for own in labels.values() for other in own}
            return f": none has the label {key!r}. {suggest(key, keys)}"
        if values and present.isdisjoint(values):
            return f": none has {key}={values[0]}. {suggest(values[0], present)}"
    return ": no node meets all its conditions. `seatrial nodes -o json` shows their labels."
