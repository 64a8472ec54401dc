"""What a check of data found, and the checksums by which GPUs are compared with each other."""

from seatrial_common.errors import counted
from seatrial_common.model import compact


@compact
class WrongData:
    part: str
    """That read it, such as `GPU 3`."""
    check: str
    """What was checked, such as `an all_reduce of 8 GiB` or `a bfloat16 product`."""
    offset: int = 0
    """Of the first wrong 32-bit word, in bytes from the start of its buffer."""
    bits: int = 0
    """That word, XOR what it should have been."""
    all_bits: int = 0
    """Every bit that was wrong in any word. A single one suggests a stuck line."""
    words: int = 0
    """None are counted where only a checksum differed, or where a second read was right."""

    @property
    def summary(self) -> str:
        if not self.words:
            return f"{self.part} had wrong data in {self.check}, at an unknown offset"
        first = f"bits {self.bits:#010x} at offset {self.offset:#x}"
        more = f", and {self.all_bits:#010x} in all" if self.all_bits != self.bits else ""
        return f"{self.part} had {counted(self.words, 'wrong word')} in {self.check}: {first}{more}"


@compact
class Checksum:
    part: str
    check: str
    """Two with the same are of the same computation, and must agree."""
    value: int = 0
