"""What each category measured, what that was compared with, and its failed groups, as text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from seatrial_aggregator.model.report import CategoryReport, FailedGroup, Measurement
from seatrial_aggregator.report.faults import likeness, what_happened
from seatrial_aggregator.report.text import failure_log, measures
from seatrial_aggregator.report.text.burn_in import burn_in_lines
from seatrial_aggregator.report.text.headline import misses
from seatrial_aggregator.report.text.rails import rail_lines
from seatrial_aggregator.report.text.training import training_lines
from seatrial_aggregator.topology.hostlist import brief_ranges
from seatrial_catalog.results.faults import Symptom
from seatrial_common.errors import counted
from seatrial_common.layout import WIDTH, Tone, paragraph, shortened, table, toned
from seatrial_common.units import format_number, format_size

_TONES = {"Succeeded": Tone.GOOD, "Failed": Tone.BAD}
_HEADING = ("NODES", "TRIALS", "LOWEST", "MEDIAN", "HIGHEST", "EXPECTED", "RESULT")
_MOST_SIZES = 3
_MOST_GROUPS = 3
_MOST_ROUNDS = 12
_GUTTER = "    | "


def category_lines(category: CategoryReport) -> Iterator[str]:
    name = f"{category.name}: "
    yield toned(name + category.status, _TONES.get(category.status, Tone.UNSURE), start=len(name))
    if category.rounds:
        yield from paragraph(_effort(category), indent=2)
    if not category.burn_in:
        yield from _narrowing(category)
    yield from _failed_nodes(category)
    alike = defaultdict(list)
    sizes: dict[object, str | None] = {}
    for one in category.measurements:
        # One rail may be measured at a smaller size, and a table has one size in its heading.
        size = format_size(one.size_bytes) if one.size_bytes else None
        size = sizes.setdefault((one.metric, one.hardware, one.path == "single-rail"), size)
        alike[one.metric, one.hardware, size].append(one)
    for measurements in alike.values():
        # The lines on training give the figures that nothing judged.
        if not category.training or any(one.judge != "none" for one in measurements):
            yield from _measurement_lines(measurements, category)
    yield from rail_lines(category.rail_matrix or ())
    if category.training:
        yield from training_lines(category.training)
    if category.burn_in:
        yield from burn_in_lines(category.burn_in)
    yield from _failed_groups(category.failed_groups)


def _failed_nodes(category: CategoryReport) -> Iterator[str]:
    names = defaultdict(list)
    for node in category.verdict.failed:
        by_probe = node.symptom is Symptom.FINDING and node.category is None
        names["a probe" if by_probe else "this category"].append(node.name)
    for what, failed in names.items():
        yield from paragraph(f"Failed {what}: {brief_ranges(failed, width=36)}", indent=2)


def _effort(category: CategoryReport) -> str:
    facts = counted(category.jobs, "trial")
    if category.domain != "logs":
        facts += f" in {counted(len(category.rounds), 'round')}, at scale {category.test_scale}"
    if category.transport:
        facts += f", over {' and '.join(category.transport)}"
    if category.gpu_direct is False:
        return f"{facts}. GPUDirect was off in at least one."
    return f"{facts}, with GPUDirect." if category.gpu_direct else f"{facts}."


def _narrowing(category: CategoryReport) -> Iterator[str]:
    suspects = [f"{one.suspects:,}" for one in category.narrowing]
    if len(suspects) > _MOST_ROUNDS:
        suspects[_MOST_ROUNDS - 3 : -2] = ["..."]
    if len(suspects) > 1 and any(one.suspects for one in category.narrowing):
        yield from paragraph(f"Suspects after each round: {', '.join(suspects)}", indent=2)


def _measurement_lines(alike: Sequence[Measurement], category: CategoryReport) -> Iterator[str]:
    first = alike[0]
    size = f" at {format_size(first.size_bytes)}" if first.size_bytes else ""
    what = measures.title(first)
    yield from paragraph(f"{what}{size} on {first.hardware}", indent=2)
    shown = _telling(alike)
    results = [_result(one, category) for one in shown]
    rows = [
        (
            f"{one.nodes_per_trial:,}{measures.PATHS[one.path]}",
            f"{one.trials or one.samples:,}",
            *map(format_number, (one.lowest, one.median, one.highest)),
            f"{format_number(one.expected)} {one.judge}" if one.expected else one.judge,
            word,
        )
        for one, (word, _) in zip(shown, results, strict=True)
    ]
    heading, *lines = table([_HEADING, *rows], indent=4)
    yield toned(heading, Tone.FAINT)
    for line, (word, tone) in zip(lines, results, strict=True):
        yield toned(line, tone, start=len(line) - len(word))
    if len(shown) < len(alike):
        yield f"    and {counted(len(alike) - len(shown), 'other group size')}"
    for source in dict.fromkeys(filter(None, map(measures.reference, shown))):
        yield from (toned(line, Tone.FAINT) for line in paragraph(source, indent=4))


def _telling(alike: Sequence[Measurement]) -> list[Measurement]:
    """A search runs groups of many sizes. Keep the commonest, the largest and the worst."""
    kept = []
    for path in dict.fromkeys(one.path for one in alike):
        sizes = [one for one in alike if one.path == path]
        largest = max(sizes, key=lambda one: one.nodes_per_trial)
        commonest = max(sizes, key=lambda one: one.samples)
        sizes.sort(key=lambda one: (one not in (largest, commonest), -(one.bad_trials or 0)))
        kept += sorted(sizes[:_MOST_SIZES], key=lambda one: one.nodes_per_trial)
    return kept


def _result(one: Measurement, category: CategoryReport) -> tuple[str, Tone]:
    if one.bad_trials is None:
        return "-", Tone.FAINT
    if not one.bad_trials:
        return ("not judged", Tone.UNSURE) if one.judge == "none" else ("pass", Tone.GOOD)
    if category.status == "Succeeded":
        # Logs are read as they are, and nothing in them was run again.
        what = "bad" if category.domain == "logs" else "rerun"
        return f"pass, {one.bad_trials:,} {what}", Tone.GOOD
    return f"{one.bad_trials:,} FAIL", Tone.BAD


def _failed_groups(groups: Sequence[FailedGroup]) -> Iterator[str]:
    alike = defaultdict(list)
    for group in groups:
        missed = frozenset(miss.metric for miss in group.missed_thresholds or ())
        log = group.failure_log
        kind = likeness(group.reason), missed, log and (log.exit_code, log.reason)
        alike[kind if len(groups) > _MOST_GROUPS else group.name].append(group)
    # A log or a missed threshold says what the faults above do not.
    kinds = sorted(alike.values(), key=lambda g: (not g[0].failure_log, not g[0].missed_thresholds))
    for group, *others in kinds[:_MOST_GROUPS]:
        like = f" (and {len(others):,} similar)" if others else ""
        unsaid = (miss for miss in misses(group.missed_thresholds) if miss not in group.reason)
        reason = shortened("; ".join([what_happened(group), *unsaid]), 600)
        hosts = brief_ranges(group.nodes, width=40)
        yield from paragraph(f"Failed group {hosts}{like}: {reason}", indent=2)
        yield from _log_lines(group)
    if more := sum(map(len, kinds[_MOST_GROUPS:])):
        yield f"  And {counted(more, 'more failed group')}; -o json has them all."


def _log_lines(group: FailedGroup) -> Iterator[str]:
    if not (log := group.failure_log):
        return
    yield from paragraph(shortened(f"From {failure_log.ending(log)}", 800), indent=4)
    excerpt = failure_log.excerpt(log.tail or "", columns=WIDTH - len(_GUTTER))
    if excerpt.truncated:
        yield toned(f"    {failure_log.NOTICE}", Tone.FAINT)
    yield from (f"{_GUTTER}{line}".rstrip() for line in excerpt.lines)
