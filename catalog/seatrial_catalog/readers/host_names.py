"""Hosts' names in other programs' output.

pdsh and clush put `HOST: ` before each line. Scripts, loggers and drivers put their own words in
the same place, and no fault may be reported against a host that does not exist.
"""

import re
from collections import Counter

_PREFIX = re.compile(r"^([A-Za-z][\w.-]{0,254}):(?=\s|$)", re.MULTILINE)
_NO_HOST = re.compile(
    r"""(?i:error|warn|warning|info|debug|notice|note|fatal|output|stdout|stderr|result|status
          |rank|epoch|step|stage|phase|iter|iteration|attempt|round|pass|run|trial|task|job|pid
          |cuda|device|port|line|layer|eth|ib|bond|mlx\d|rxe)[-_]?\d*
    | GPU\d* | GID | NVRM | mce | kernel | amdgpu | mlx5_core | efa | nvidia(?:-[a-z]+\d*)?
    | srun | slurmstepd.* | mpirun | clush | bash | ethernet_read_keys
    | .*(?:Error|Exception|Warning|\.(?:py|sh|log|txt|out|err))""",
    re.VERBOSE,
)
"""Log levels, counters, devices, programs and files. `gpu1` is a common name for a host."""


def short_name(host: str) -> str:
    """A host's name without its DNS domain, in lower case. An address stays whole."""
    first = host.partition(".")[0]
    return (host if first.isdigit() else first).lower()


def may_be_a_host(word: str) -> bool:
    """For a word that stands before a colon at the start of a line."""
    return not _NO_HOST.fullmatch(word)


def lines_by_prefix(text: str) -> Counter[str]:
    """How many lines start with each `WORD:` that may be a host."""
    counts = Counter(_PREFIX.findall(text))
    return Counter({word: count for word, count in counts.items() if may_be_a_host(word)})
