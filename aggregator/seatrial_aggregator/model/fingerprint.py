"""What a pass was earned on: the boot, the GPUs, the driver and the firmware."""

import hashlib
from collections.abc import Iterator
from typing import Literal, Self

from seatrial_catalog.results.health import Inventory
from seatrial_common.model import Model

_MOST_PARTS = 128


class Expiry(Model):
    """Why a pass no longer counts."""

    cause: Literal["age", "reboot", "gpu", "driver", "firmware", "fabric"]
    message: str


class Fingerprint(Model):
    """A part that could not be read is left out, and is no evidence of a change."""

    boot_id: str | None = None
    gpus: str | None = None
    """A digest of their UUIDs."""
    driver: str | None = None
    firmware: dict[str, str] = {}
    is_cpu: bool | None = None
    """Whether its agent runs on CPUs, whose passes say nothing of any GPU."""

    @classmethod
    def of(cls, inventory: Inventory) -> Self:
        uuids = " ".join(sorted(gpu.uuid for gpu in inventory.gpus))
        versions = [(f"GPU {gpu.pci_address}", gpu.vbios) for gpu in inventory.gpus]
        versions += [(port.name, port.firmware) for port in inventory.ports or ()]
        return cls(
            boot_id=inventory.boot_id or None,
            gpus=hashlib.sha256(uuids.encode()).hexdigest()[:16] if uuids else None,
            driver=inventory.driver or None,
            firmware={part: version for part, version in versions[:_MOST_PARTS] if version},
            is_cpu=inventory.is_cpu,
        )

    def followed_by(self, new: "Fingerprint") -> "Fingerprint":
        """What is known now, with the last reading of each part that `new` lacks."""
        firmware = self.firmware | new.firmware
        return Fingerprint(
            boot_id=new.boot_id or self.boot_id,
            gpus=new.gpus or self.gpus,
            driver=new.driver or self.driver,
            firmware=firmware if len(firmware) <= _MOST_PARTS else new.firmware,
            is_cpu=self.is_cpu if new.is_cpu is None else new.is_cpu,
        )

    def changes_to(self, new: "Fingerprint") -> Iterator[Expiry]:
        """The most telling first: new hardware usually comes with a reboot."""
        if {self.is_cpu, new.is_cpu} == {True, False}:
            yield Expiry(cause="gpu", message="its agent changed between CPUs and GPUs")
        if _differ(self.gpus, new.gpus):
            yield Expiry(cause="gpu", message="its GPUs changed")
        if _differ(self.driver, new.driver):
            message = f"its driver changed from {self.driver} to {new.driver}"
            yield Expiry(cause="driver", message=message)
        for part, version in new.firmware.items():
            if _differ(old := self.firmware.get(part), version):
                message = f"the firmware of {part} changed from {old} to {version}"
                yield Expiry(cause="firmware", message=message)
                break
        if _differ(self.boot_id, new.boot_id):
            yield Expiry(cause="reboot", message="it rebooted")


def _differ(old: str | None, new: str | None) -> bool:
    return bool(old and new and old != new)
