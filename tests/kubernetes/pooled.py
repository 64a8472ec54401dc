"""Node pools as Helm installs them, each with its real aggregator."""

import copy
from contextlib import ExitStack, contextmanager

from tests.kubernetes.installed import Installed
from tests.support.control_plane import NAMESPACE
from tests.support.helm import helm
from tools.chart import CHART

HALL = "example.com/hall"
NAMESPACES = {"a": NAMESPACE, "b": "seatrial-b"}


def release(plane, pool, *arguments, values=None):
    where = f"--namespace={NAMESPACES[pool]}"
    helm(*arguments, where, values=values, kubeconfig=plane.kubeconfig)


@contextmanager
def two_pools(plane, folder, **settings):
    """Each pool's services, by its name. Pool `a` has the Nodes of hall a. None is serving yet."""
    with ExitStack() as stack:
        sites = {}
        for pool, namespace in NAMESPACES.items():
            values = {"pool": {"name": pool, "nodeSelector": {HALL: pool}}, **settings}
            release(plane, pool, "install", "seatrial", CHART, "--create-namespace", values=values)
            own = copy.copy(plane)
            own.namespace = namespace
            (folder / pool).mkdir()
            sites[pool] = stack.enter_context(Installed(own, folder / pool))
        yield sites
