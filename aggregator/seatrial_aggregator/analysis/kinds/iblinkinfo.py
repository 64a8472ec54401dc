"""The output of `iblinkinfo`."""

from functools import partial

from seatrial_aggregator.analysis.fabric.links import LINK_INFO_MARKERS, LinkReader
from seatrial_aggregator.analysis.reading import LogKind
from seatrial_catalog.readers.ib_links import read_iblinkinfo

_READER = partial(LinkReader, read_iblinkinfo, LINK_INFO_MARKERS)
KIND = LogKind("iblinkinfo", "iblinkinfo output", 46, _READER)
