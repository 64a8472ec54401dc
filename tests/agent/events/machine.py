"""What a simulated node lacks for these tests: a boot that takes time, resets, and heat."""

from dataclasses import replace

from seatrial_agent.probes.gpu.maintenance import MaintenanceSign
from seatrial_common.clock import Clock

A_DAY = 86_400
_THERMAL_SLOWDOWN = 0x40
_DOWN = {"state": "DOWN", "physical_state": "Polling", "rate_gbps": 10.0}


class Machine(Clock):
    """Also its agent's clock, whose monotonic time counts from the boot."""

    def __init__(self, node, clock):
        self.node, self._clock = node, clock
        self._booted_at = clock.monotonic() - A_DAY
        self.training = {}
        """By NIC, the uptime at which its link comes up."""
        self.unplugged = set()
        self.flaps = node.link_downs
        self.resetting = self.hot = None
        """A GPU's index."""

    def monotonic(self):
        return self._clock.monotonic() - self._booted_at

    async def sleep(self, seconds):
        await self._clock.sleep(seconds)

    async def wait(self, event, seconds):
        await self._clock.wait(event, seconds)

    def reboot(self, training=()):
        self.node.reboot()
        self._booted_at, self.training = self._clock.monotonic(), dict(training)

    def readers(self):
        readers = self.node.readers()
        gpus, ports = _Gpus(self, readers.gpu), _Ports(self, readers.network)
        return replace(readers, gpu=gpus, network=ports, maintenance=self)

    async def read(self, *, again):
        if self.resetting is None:
            return None
        return MaintenanceSign("a GPU is being reset", resets=(str(self.resetting),))

    def is_down(self, nic):
        return nic in self.unplugged or self.monotonic() < self.training.get(nic, 0)


class _Gpus:
    def __init__(self, machine, real):
        self._machine, self._real, self.samples = machine, real, real.samples

    async def read(self):
        facts, slowed = await self._real.read(), {"sustained_clock_reasons": _THERMAL_SLOWDOWN}
        gpus = (
            g.model_copy(update=slowed) if g.index == self._machine.hot else g for g in facts.gpus
        )
        return facts.model_copy(update={"gpus": tuple(gpus)})


class _Ports:
    def __init__(self, machine, real):
        self._machine, self._real, self.recount = machine, real, real.recount

    async def read(self):
        facts = await self._real.read()
        ports = (
            port.model_copy(update=_DOWN) if self._machine.is_down(nic) else port
            for nic, port in enumerate(facts.ports)
        )
        return facts.model_copy(update={"ports": tuple(ports)})

    async def links_have_changed(self, ports):
        return [port.state for port in ports] != [one.state for one in (await self.read()).ports]
