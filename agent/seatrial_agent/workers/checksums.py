"""Compares the checksums of a node's ranks, which worked out the same products."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from seatrial_catalog.protocol.trials import Ending, NodeResult
from seatrial_catalog.protocol.wrong_data import WrongData


@dataclass(frozen=True)
class _Disagreement:
    check: str
    majority: list[str]
    """Empty unless more than half agree."""
    others: list[str]


def compare_checksums(results: Sequence[NodeResult]) -> NodeResult | None:
    """None if all agree. A check names its GPU's model, so only similar GPUs have one in common."""
    disagreements = list(_disagreements(results))
    if not disagreements:
        return None
    wrong: dict[str, WrongData] = {}
    sentences = []
    for one in disagreements:
        if one.majority and (new := [part for part in one.others if part not in wrong]):
            wrong |= {part: WrongData(part, one.check) for part in new}
            sentences.append(
                f"{', '.join(new)} got another checksum for {one.check} than the "
                f"{len(one.majority)} that agree"
            )
    # A part that is named already explains any tie that it is in.
    if tie := next((one for one in disagreements if not wrong.keys() & one.others), None):
        sentences.append(
            f"{', '.join(tie.others)} disagree on the checksum of {tie.check}. There is no "
            "majority, so each of them is a candidate"
        )
    return NodeResult(
        ending=Ending.CORRUPT,
        message=". ".join(sentences),
        corrupt_parts=tuple(wrong),
        wrong_data=tuple(wrong.values()),
    )


def _disagreements(results: Sequence[NodeResult]) -> Iterator[_Disagreement]:
    """Ranks work at their own pace, so a check may be only some of theirs."""
    values: dict[str, dict[str, int]] = defaultdict(dict)
    for result in results:
        for checksum in result.checksums or ():
            values[checksum.check][checksum.part] = checksum.value
    for check, by_part in values.items():
        every = list(by_part.values())
        majority = [part for part, value in by_part.items() if 2 * every.count(value) > len(every)]
        if others := [part for part in by_part if part not in majority]:
            yield _Disagreement(check, majority, others)
