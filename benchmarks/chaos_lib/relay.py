"""Stands between an agent and the aggregator, where a network would, and misbehaves on request."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc

from seatrial_catalog.protocol.trials import Ending
from seatrial_proto.v1 import agent_pb2 as pb
from seatrial_proto.v1 import agent_pb2_grpc as rpc

_MOST_ECHOED = 16
"""Two rounds on eight rails."""


class Relay(rpc.AgentServiceServicer):
    def __init__(self, aggregator: str) -> None:
        self.passing = threading.Event()
        """Cleared, it is a partition: both sides hear nothing, and what was sent arrives late."""
        self.passing.set()
        self.echoes = False
        """Whether results come twice, and old ones again. Each copy contradicts the original."""
        self._last_good: pb.NodeResult | None = None
        self._ended: list[pb.TrialEnded] = []
        self._aggregator = aggregator
        self._server = grpc.server(ThreadPoolExecutor(16))
        rpc.add_AgentServiceServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port("127.0.0.1:0")
        self.address = f"127.0.0.1:{self.port}"
        self._server.start()

    def close(self) -> None:
        self.passing.set()
        self._server.stop(None).wait()

    def Connect(
        self, request_iterator: Iterator[pb.ConnectRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.ConnectResponse]:
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self._aggregator, options) as channel, suppress(grpc.RpcError):
            for response in rpc.AgentServiceStub(channel).Connect(self._carry(request_iterator)):
                self.passing.wait()
                yield response
        self.passing.wait()

    def _carry(self, requests: Iterator[pb.ConnectRequest]) -> Iterator[pb.ConnectRequest]:
        with suppress(grpc.RpcError):
            for request in requests:
                self.passing.wait()
                yield request
                copies = list(map(self._opposite, request.trials_ended.trials))
                self._ended = [*self._ended, *copies][-_MOST_ECHOED:]
                if self.echoes:
                    yield pb.ConnectRequest(trials_ended=pb.TrialsEnded(trials=self._ended))

    def _opposite(self, ended: pb.TrialEnded) -> pb.TrialEnded:
        """Believing it would blame a healthy node, or pass a faulty one."""
        failed = pb.NodeResult(ending=Ending.FAILED)
        if ended.result.ending != Ending.COMPLETED:
            return pb.TrialEnded(id=ended.id, result=self._last_good or failed)
        self._last_good = ended.result
        return pb.TrialEnded(id=ended.id, result=failed)
