"""The output of `ibnetdiscover`."""

from functools import partial

from seatrial_aggregator.analysis.fabric.links import DISCOVERED_MARKERS, LinkReader
from seatrial_aggregator.analysis.reading import LogKind
from seatrial_catalog.readers.ib_links import read_ibnetdiscover

_READER = partial(LinkReader, read_ibnetdiscover, DISCOVERED_MARKERS)
KIND = LogKind("ibnetdiscover", "ibnetdiscover output", 45, _READER)
