import pytest
import typer

from seatrial.client.connection import Connection
from seatrial.client.pools import POOL_UNAVAILABLE
from seatrial.commands.events import events
from seatrial_aggregator.model.listings import NodeList, NodeSummary


class OnePoolDown:
    def nodes(self):
        codes = {"a1": "NotCertified", "a2": "NotCertified", "b1": POOL_UNAVAILABLE}
        nodes = (
            NodeSummary(
                name=name,
                readiness="unknown",
                reason="",
                reason_code=code,
                connected=True,
                labels={},
            )
            for name, code in codes.items()
        )
        return NodeList(nodes=tuple(nodes)).json_text()


def test_a_pool_that_gives_no_answer_is_not_reported_as_free_of_faults(monkeypatch, capsys):
    monkeypatch.setattr(Connection, "client", lambda self: OnePoolDown())
    with pytest.raises(typer.Exit) as ended:
        events(**vars(Connection()))
    assert (ended.value.exit_code, capsys.readouterr().out) == (3, "")
    events(**vars(Connection()), nodes=["a[1-2]"])
    assert capsys.readouterr().out
