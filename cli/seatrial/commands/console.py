"""`seatrial console`: the fleet as a live page."""


def console() -> None:
    """Serve a live, read-only page of the fleet on loopback."""
