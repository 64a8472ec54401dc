"""The Kubernetes resource that a run belongs to. A stored format: add, and change nothing."""

from typing import Literal

from seatrial_catalog.spec.certification import Taint
from seatrial_common.model import Model

Kind = Literal["Certification", "WorkloadRun"]
POLICY_LABEL = "seatrial.dev/policy"
"""On a Certification that the policy started. Its value is the trigger."""
REMAINING = "seatrial.dev/remaining"
"""With the value `true`, this annotation has a Certification run only what each node needs."""


class Origin(Model):
    kind: Kind
    namespace: str
    name: str
    uid: str
    tolerated: tuple[Taint, ...] = ()
    """Its target's taint selectors, which its pods must get past."""
