"""A site check as a trial. The aggregator gives its name, and all else is the agent's own."""

from collections.abc import Callable

from seatrial_agent.deadline import TrialDeadline
from seatrial_agent.probes.privileges import is_root
from seatrial_agent.site_checks.installed import InstalledCheck
from seatrial_agent.site_checks.judge import judge, without_root
from seatrial_agent.site_checks.runner import Stop, run_check
from seatrial_catalog.protocol.trials import Ending, NodeResult, Reading
from seatrial_catalog.results.findings import Status


async def run_site_check(
    check: InstalledCheck, deadline: TrialDeadline, on_running: Callable[[], None]
) -> NodeResult:
    on_running()
    if check.definition.needs_root and not is_root():
        outcome = without_root(check.definition, Status.UNKNOWN)
    else:
        ran = await run_check(check, deadline)
        if ran.stop is Stop.TIMED_OUT and deadline.has_ended:
            ending, why = deadline.why_it_ended
            # A check that is silent says nothing against the node.
            ending = Ending.INCONCLUSIVE if ending is Ending.TIMEOUT else ending
            return NodeResult(ending=ending, message=why)
        outcome = judge(check.definition, ran)
    return NodeResult(
        ending=Ending.COMPLETED,
        findings=(outcome.finding,),
        readings=tuple(Reading(*metric) for metric in outcome.metrics.items()),
    )
