"""A real aggregator and console, each in its own process, and a simulated fleet."""

import pytest

from seatrial_agent.session.connection import ConnectionConfig
from seatrial_common.endpoint import Endpoint
from tests.kubernetes.installed import SimulatedNodes
from tests.support.cluster import Services
from tests.support.console import start_console
from tests.support.simulated import fleet


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Services(tmp_path_factory.mktemp("console")) as site:
        site.start_aggregator()
        dial = ConnectionConfig(Endpoint.parse(site.address, flag="--listen"))
        with SimulatedNodes(fleet(8, trial_duration=0.15), lambda _: dial) as site.nodes:
            site.url, site.url_with_key = start_console(site)
            yield site
