"""The output of ibnetdiscover or iblinkinfo, as a topology."""

import re

from seatrial_aggregator.topology.cabling import Cabling
from seatrial_aggregator.topology.ib_layout import Layout
from seatrial_catalog.readers import ib_links
from seatrial_common.errors import InputError

SIGNATURE = re.compile(rf"{ib_links.DISCOVERED.pattern}|\] ==\(")


def parse(text: str) -> Cabling:
    whole = ib_links.Listing()
    for listing in ib_links.read_ibnetdiscover(text) or ib_links.read_iblinkinfo(text):
        whole.devices |= listing.devices
        whole.links |= listing.links
        whole.unlisted += [] if listing.is_port_list else listing.unlisted
    described = {end.device for end in whole.links}
    if missing := [device for device in whole.unlisted if device not in described]:
        name = whole.devices[missing[0]].description
        raise InputError(f"it is cut off: {name!r} is cabled but has no record of its own.")
    return Layout(whole).cabling()
