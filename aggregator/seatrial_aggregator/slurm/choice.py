"""Picks the nodes for a job out of a report. Pure.

They ran well as one group. Among such nodes it prefers those with the fewest warnings, then the
fewest racks, and then the fastest.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean, median

from seatrial_aggregator.model.report import Report
from seatrial_aggregator.report.exports.hostfile import hosts_to_avoid
from seatrial_aggregator.topology.domains import Domain
from seatrial_catalog.results.findings import Status

_Cost = Callable[[Sequence[str]], tuple[float, ...]]


def usable_groups(report: Report) -> list[list[str]]:
    """A node that passed outside any group is good for a job of one."""
    avoided, verdict = set(hosts_to_avoid(report)), report.verdict
    groups = (*verdict.certified_groups, *((name,) for name in verdict.passed))
    return [[name for name in group if name not in avoided] for group in groups]


def best_nodes(report: Report, count: int) -> list[str]:
    """In topology order. Empty if no group is large enough."""
    places = {name: group.domains for group in report.topology for name in group.nodes}
    warnings = Counter(one.node for one in report.findings if one.status is Status.WARN)
    speeds = _relative_speeds(report)

    def cost(nodes: Sequence[str]) -> tuple[float, ...]:
        racks, slowest = {places[name] for name in nodes}, min(speeds.get(n, 1) for n in nodes)
        return sum(warnings[name] for name in nodes), len(racks), -slowest

    choices = []
    for group in (group for group in usable_groups(report) if len(group) >= count):
        most = sorted(warnings[name] for name in group)[count - 1]
        cleanest = [name for name in group if warnings[name] <= most]
        choices.append(_closest(cleanest, count, places, cost))
    chosen = set(min(choices, key=cost, default=()))
    return [name for name in places if name in chosen]


def _closest(
    nodes: Sequence[str], count: int, places: Mapping[str, Domain], cost: _Cost, depth: int = 0
) -> list[str]:
    """From one domain if any has enough, and otherwise from the largest ones."""
    if all(len(places[name]) <= depth for name in nodes):
        return sorted(nodes, key=lambda name: cost([name]))[:count]
    domains = defaultdict(list)
    for name in nodes:
        domains[places[name][depth : depth + 1]].append(name)
    left, chosen = sorted(sorted(domains.values(), key=cost, reverse=True), key=len), list[str]()
    while len(left[-1]) < count - len(chosen):
        chosen += left.pop()
    rest = count - len(chosen)
    ends = (_closest(own, rest, places, cost, depth + 1) for own in left if len(own) >= rest)
    return chosen + min(ends, key=cost)


def _relative_speeds(report: Report) -> dict[str, float]:
    """Of each node, its best against similar trials, averaged over the categories and rails."""
    alike = defaultdict(list)
    for place, category in enumerate(report.categories):
        timed = [one for trials in category.rounds for one in trials if one.passed and one.bus_gbps]
        # A larger group says little about any one of its nodes.
        smallest = min((len(trial.nodes) for trial in timed), default=0)
        for trial in (trial for trial in timed if len(trial.nodes) == smallest):
            alike[place, trial.rail].append((trial.bus_gbps or 0, trial.nodes))
    shares = defaultdict(list)
    for trials in alike.values():
        usual = median(speed for speed, _ in trials)
        best = {name: speed / usual for speed, nodes in sorted(trials) for name in nodes}
        for name, share in best.items():
            shares[name].append(share)
    return {name: fmean(own) for name, own in shares.items()}
