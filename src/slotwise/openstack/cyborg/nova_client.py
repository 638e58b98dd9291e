"""This client sends Nova its external events. It needs the `openstack` extra."""

from collections.abc import Mapping

import msgspec
import structlog
from keystoneauth1 import exceptions
from keystoneauth1.adapter import Adapter

from slotwise.model.errors import Unavailable

_MICROVERSION = "2.82"  # It is the first that has this event.
_UNKNOWN_GUEST = 404  # Nova says this of a guest that is gone, and to a sender who may not see it.
_GUEST_WITHOUT_A_HOST = 422  # Its compute node will look at the requests before it waits.
_FINAL_CODES = (200, _UNKNOWN_GUEST, _GUEST_WITHOUT_A_HOST)
_HTTP_CALLS_PER_SEND = 3  # They are for a token, the version document and the events.

_log = structlog.get_logger()


class _EventResult(msgspec.Struct):
    code: int


class _EventResults(msgspec.Struct):
    events: list[_EventResult]


class NovaClient:
    def __init__(self, compute: Adapter, timeout_seconds: float) -> None:
        self._compute, self.max_call_seconds = compute, _HTTP_CALLS_PER_SEND * timeout_seconds

    def send_bind_events(self, instance: str, bound: Mapping[str, bool]) -> None:
        events = [
            {
                "name": "accelerator-request-bound",
                "server_uuid": instance,
                "tag": uuid,
                "status": "completed" if is_bound else "failed",
            }
            for uuid, is_bound in bound.items()
        ]
        try:
            response = self._compute.post(
                "/os-server-external-events", json={"events": events}, microversion=_MICROVERSION, log=False
            )
            results = msgspec.json.decode(response.content, type=_EventResults).events
        except (exceptions.ClientException, OSError, ValueError, msgspec.DecodeError) as error:
            raise Unavailable(str(error)) from None
        if refusal_codes := [result.code for result in results if result.code not in _FINAL_CODES]:
            raise Unavailable(f"it answered {refusal_codes[0]} for the event")
        if any(result.code == _UNKNOWN_GUEST for result in results):
            _log.warning(
                "Nova does not know the guest of a bind. If it exists, give the role admin to the user who "
                "sends events",
                instance=instance,
            )
