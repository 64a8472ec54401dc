"""A sign-off as one page, made to be printed. It has the report's look, and no script."""

from seatrial_aggregator.model.sign_off import SignOff
from seatrial_aggregator.report.html.rendering import asset, new_environment, policy
from seatrial_aggregator.report.sign_off import words
from seatrial_aggregator.report.text.headline import DEVICES

_MARKS = {
    "accepted": "passed",
    "faulty": "failed",
    "unproven": "undecided",
    "passed": "passed",
    "failed": "failed",
    "undecided": "undecided",
}


def sign_off_page(record: SignOff) -> str:
    """In ASCII, so that it survives any locale, mail system or ticket tracker."""
    assert __package__
    style = asset("page.css") + asset("sign_off.css", package=__package__)
    template = new_environment(__package__).get_template("sign_off.html")
    page = template.render(
        record=record,
        words=words,
        style=style,
        policy=policy(style, ""),
        devices="; ".join(DEVICES[device] for device in record.devices) or "nothing was measured",
        MARKS=_MARKS,
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
