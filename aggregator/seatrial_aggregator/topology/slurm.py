"""Slurm's topology.conf and `scontrol show topology`, for the tree and the block plugin."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from seatrial_aggregator.topology.cabling import MAX_LEVELS, MAX_NODES, Cabling, Spellings
from seatrial_aggregator.topology.hostlist import Expander
from seatrial_aggregator.topology.switches import from_cabling
from seatrial_common.errors import InputError, suggest

SIGNATURE = re.compile(r"^[^#\n]{0,200}\b(?:Switch|Block)Name[ \t]*=", re.IGNORECASE | re.MULTILINE)

_KEYS = ("SwitchName", "Switches", "Nodes", "LinkSpeed", "BlockName", "BlockSizes")
_SCONTROL_KEYS = ("Level", "BlockIndex", "BlockSize", "AggregatedBlock")
_KEY_BY_LOWER = {key.lower(): key for key in (*_KEYS, *_SCONTROL_KEYS)}
_COMMAND = re.compile(r"\bscontrol\s+show\s+topo")


@dataclass(slots=True)
class _Config:
    leaves: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    parents: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    switches: set[str] = field(default_factory=set)
    blocks: dict[str, list[str]] = field(default_factory=dict)
    block_sizes: list[int] = field(default_factory=list)
    aggregates: list[list[str]] = field(default_factory=list)
    listed_below: set[str] = field(default_factory=set)
    expand: Expander = field(default_factory=Expander)
    hosts: Spellings = field(default_factory=Spellings)

    def add(self, values: dict[str, str]) -> None:
        values = {key: "" if value == "(null)" else value for key, value in values.items()}
        nodes = list(map(self.hosts, self.expand(values.get("Nodes", ""))))
        children = self.expand(values.get("Switches", ""))
        if max(len(self.leaves), len(self.parents)) > MAX_NODES:
            raise InputError(f"the file names more than the limit of {MAX_NODES:,} nodes.")
        name = values.get("SwitchName") or values.get("BlockName")
        if name in self.switches or name in self.blocks:
            raise InputError(f"{name!r:.80} is defined twice. Keep one.")
        if children and "Level" in values:
            # scontrol repeats, for each switch, every node below it.
            self.listed_below.update(nodes)
            nodes = []
        if "AggregatedBlock" in values:
            self.aggregates.append(nodes)
        elif sizes := values.get("BlockSizes"):
            if not re.fullmatch(rf"[1-9]\d{{0,8}}(?:,[1-9]\d{{0,8}}){{0,{MAX_LEVELS - 1}}}", sizes):
                raise InputError(f"BlockSizes must be up to {MAX_LEVELS} numbers, such as 18,36.")
            self.block_sizes = sorted(set(map(int, sizes.split(","))))
        elif not name:
            raise InputError("it has no SwitchName or BlockName.")
        elif "BlockName" in values:
            self.blocks[name] = nodes
        elif not nodes and not children and "Level" not in values:
            raise InputError(f"switch {name!r:.80} needs Nodes or Switches.")
        else:
            self.switches.add(name)
            for node in nodes:
                self.leaves[node].add(name)
            for child in children:
                self.parents[child].add(name)


def parse(text: str) -> Cabling:
    lines = ((f"line {n}", line) for n, line in _statements(text))
    return from_statements(lines)


def from_statements(statements: Iterable[tuple[str, str | dict[str, str]]]) -> Cabling:
    """Each is its place in the file, and a line or its keys and values."""
    config = _Config()
    for where, statement in statements:
        try:
            config.add(_values(statement) if isinstance(statement, str) else statement)
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    if config.blocks and config.switches:
        raise InputError("it has both SwitchName and BlockName lines. Keep one form.")
    if config.blocks:
        return _from_blocks(config)
    if undefined := config.parents.keys() - config.switches:
        name = min(undefined)
        raise InputError(f"switch {name!r} is listed under another, but has no SwitchName line.")
    if astray := config.listed_below - config.leaves.keys():
        raise InputError(f"{min(astray)} is under no leaf switch. The listing may be cut off.")
    links = [(child, parent) for child, above in config.parents.items() for parent in above]
    return from_cabling(config.leaves, config.parents, links)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        code = "" if _COMMAND.search(line) else line.partition("#")[0].rstrip()
        pieces.append(code.removesuffix("\\"))
        if not code.endswith("\\"):
            if statement := "".join(pieces).strip():
                yield number - len(pieces) + 1, statement
            pieces.clear()


def _values(line: str) -> dict[str, str]:
    values = {}
    for word in re.sub(r" ?([=,]) ?", r"\1", " ".join(line.split())).split():
        given, equals, value = word.partition("=")
        key = _KEY_BY_LOWER.get(given.lower())
        if given.lower() == "include":
            raise InputError("Include is not followed. Put the included lines in this file.")
        if not equals:
            raise InputError(f"{word!r:.80} is not KEY=VALUE.")
        if key is None:
            raise InputError(f"unknown key {given!r:.80}. {suggest(given[:80], _KEYS)}")
        if key in values:
            raise InputError(f"{key} is given twice. Put each switch or block on its own line.")
        values[key] = value.strip('"')
    if "BlockSize" in values and "BlockIndex" not in values:
        raise InputError("unknown key 'BlockSize'. Did you mean BlockSizes?")
    return values


def _from_blocks(config: _Config) -> Cabling:
    """Each size after the first joins that many nodes' worth of consecutive blocks."""
    names = list(config.blocks)
    order = {name: index for index, name in enumerate(names)}
    spans = [size // config.block_sizes[0] for size in reversed(config.block_sizes[1:])]
    domains: dict[str, tuple[str, ...]] = {}
    for index, (block, nodes) in enumerate(config.blocks.items()):
        starts = ((index - index % span, span) for span in spans if span > 1)
        outer = [f"{names[at]}..{names[min(at + span, len(names)) - 1]}" for at, span in starts]
        for node in nodes:
            if domains.setdefault(node, (*outer, block))[-1] != block:
                raise InputError(f"{node} is in blocks {domains[node][-1]} and {block}. Keep one.")
    for nodes in sorted(config.aggregates, key=len):
        inside = [node for node in nodes if node in domains]
        if blocks := sorted({domains[node][-1] for node in inside}, key=order.__getitem__):
            for node in inside:
                if len(domains[node]) >= MAX_LEVELS:
                    raise InputError(f"its blocks form more than {MAX_LEVELS} levels.")
                domains[node] = (f"{blocks[0]}..{blocks[-1]}", *domains[node])
    return Cabling(domains)
