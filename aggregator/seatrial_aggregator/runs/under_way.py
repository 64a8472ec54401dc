"""The runs that have not ended, as `seatrial status` shows them."""

from seatrial_aggregator.fleet.outcomes import NOT_ITS_DOING
from seatrial_aggregator.model.listings import RunUnderWay
from seatrial_aggregator.model.progress import Progress
from seatrial_aggregator.model.state import RunState
from seatrial_aggregator.report.build import summarise_run
from seatrial_aggregator.runs.manager import Manager
from seatrial_catalog.results.verdict import OpenCause


def runs_under_way(manager: Manager) -> tuple[RunUnderWay, ...]:
    going = filter(None, (manager.progress(run.name) for run in manager.running()))
    return tuple(_so_far(*one) for one in going)


def _so_far(run: RunState, progress: Progress | None) -> RunUnderWay:
    """Its readers may have no rights in the run's namespace, so it tells nothing of that."""
    verdicts = [one.conclusion.verdict for one in run.binding if one.conclusion]
    failing = [node.name for verdict in verdicts for node in verdict.failed]
    failing += [
        node.name
        for verdict in verdicts
        for node in verdict.undecided
        if node.cause not in (OpenCause.CUT_SHORT, *NOT_ITS_DOING)
    ]
    runs_jobs = run.current and run.current.category.job
    return RunUnderWay(
        **dict(summarise_run(run)) | {"resource": None},
        progress=None if runs_jobs or run.submitted.is_workload_run else progress,
        categories_done=sum(bool(one.conclusion) for one in run.categories),
        failing_nodes=tuple(dict.fromkeys(failing)),
        fabric_faults=tuple(dict.fromkeys(one.title for each in verdicts for one in each.fabric)),
    )
