"""One worker's session with the scheduler, in the Remote Workers API."""

import contextlib
import time
from collections.abc import Mapping
from typing import Any

import grpc
from buildgrid._protos.google.devtools.remoteworkers.v1test2 import bots_pb2, bots_pb2_grpc

from bzlyard.rbe.daemon.state import HOST, AccessFolder

_TRANSIENT = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


def connect(access: AccessFolder, port: int) -> Any:
    credentials = grpc.ssl_channel_credentials(
        access.authority.read_bytes(), access.key.read_bytes(), access.certificate.read_bytes()
    )
    options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 2000)]
    return grpc.secure_channel(f"{HOST}:{port}", credentials, options)


class Session:
    """Holds one lease at a time. An idle call waits for work for most of `poll_seconds` seconds.

    A call raises grpc.RpcError once the scheduler has dropped the session.
    """

    def __init__(
        self, channel: Any, name: str, properties: Mapping[str, str], poll_seconds: float = 20
    ) -> None:
        self._stub, self._poll_seconds = bots_pb2_grpc.BotsStub(channel), poll_seconds
        self._state = bots_pb2.BotSession(bot_id=name, status=bots_pb2.OK)
        device = self._state.worker.devices.add(handle=name)
        for key, value in properties.items():
            device.properties.add(key=key, value=value)
        # With no time to wait for work, the answer comes at once, so the session can be closed.
        request = bots_pb2.CreateBotSessionRequest(parent="", bot_session=self._state)
        self._state = self._stub.CreateBotSession(request, timeout=3.5)

    @property
    def lease(self) -> Any:
        """The work that this session holds and has not finished, or None."""
        held = (bots_pb2.PENDING, bots_pb2.ACTIVE)
        return next((lease for lease in self._state.leases if lease.state in held), None)

    def update(self) -> None:
        """The heartbeat: reports a finished lease, and learns of new and of cancelled ones."""
        try:
            self._update(self._poll_seconds)
        except grpc.RpcError as error:
            if error.code() not in _TRANSIENT:
                raise
            time.sleep(1)

    def finish(self, code: Any, message: str = "", result: Any = None) -> None:
        """Ends the lease with a grpc.StatusCode. The next update reports it."""
        lease = self.lease
        lease.status.code, lease.status.message = code.value[0], message
        if result is not None:
            lease.result.Pack(result)
        lease.state = bots_pb2.COMPLETED

    def close(self) -> None:
        """Leaves the pool and hands back any work, which need not wait for the session to lapse."""
        self._state.status = bots_pb2.BOT_TERMINATING
        with contextlib.suppress(grpc.RpcError):
            self._update(2)
            if self.lease:
                self.finish(grpc.StatusCode.UNAVAILABLE, "the worker is stopping")
                self._update(2)

    def _update(self, timeout: float) -> None:
        request = bots_pb2.UpdateBotSessionRequest(name=self._state.name, bot_session=self._state)
        self._state = self._stub.UpdateBotSession(request, timeout=timeout)
