"""What this node ought to have: as the operator states it, or as its model suggests."""

from dataclasses import dataclass

from seatrial_agent.probes.settings import ProbeSettings
from seatrial_catalog.hardware.profiles.library import load_profiles
from seatrial_catalog.hardware.profiles.model import ExpectedPorts, GpuProfile, SystemProfile
from seatrial_common.errors import InputError, suggest


@dataclass(frozen=True, kw_only=True)
class ExpectedHardware:
    gpu: GpuProfile | None = None
    system: SystemProfile | None = None
    stated: bool = False
    """Whether the operator named the profile."""
    detected: GpuProfile | None = None
    stated_ports: ExpectedPorts | None = None

    @property
    def name(self) -> str | None:
        profile = self.system or self.gpu
        return profile.name if profile else None

    def holds_for(self, present: int, wanted: int) -> bool:
        """Whether a count in the system's profile applies to this node.

        A profile that was only detected gives the most that the model can have. Half of that or
        less is somebody's choice: a container's share, a half-cabled server, a launch option.
        """
        return self.stated or present * 2 > wanted


class ExpectationSource:
    def __init__(self, settings: ProbeSettings) -> None:
        self._profiles = load_profiles(settings.catalog_dirs)
        self._gpu, self._system = self._profiles.named(settings.profile)
        if settings.profile is not None and self._gpu is None:
            names = [*self._profiles.systems, *self._profiles.gpus]
            advice = suggest(settings.profile, names)
            raise InputError(f"--profile: no profile is named {settings.profile!r}. {advice}")
        try:
            given = settings.expect_ports
            self._ports = None if given is None else ExpectedPorts.parse(given)
        except ValueError as error:
            raise InputError(f"--expect-ports: {error}") from None

    def for_node(
        self, product: str | None, pci_id: str | None, machine: str | None
    ) -> ExpectedHardware:
        detected = self._profiles.gpu_for(product, pci_id)
        system = self._system
        if detected and not self._gpu:
            system = self._profiles.system_for(machine, detected)
        return ExpectedHardware(
            gpu=self._gpu or detected,
            system=system,
            stated=self._gpu is not None,
            detected=detected,
            stated_ports=self._ports,
        )
