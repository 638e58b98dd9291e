"""Words a claim's events for its page. The claim is still there, so none of them is its release."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from slotwise.model.events import Event

_TITLES = {
    "claim.released": "Gave up devices",
    "claim.waiting": "Joined the queue",
    "claim.given_notice": "Given notice of preemption",
    "claim.spared": "Spared from preemption",
}
_RESIZES = ("grew to ", "shrank to ")


class HistoryEntry(NamedTuple):
    """One thing that happened to a claim, on all the hosts that it concerned."""

    title: str
    device: str | None
    hosts: list[str]
    detail: str | None
    at: datetime
    actor: str


def history_of(events: Iterable[Event]) -> Iterator[HistoryEntry]:
    """Yield an entry for each run of events that differ only by their hosts."""
    for (kind, device, detail, at, actor), run in groupby(
        events, attrgetter("kind", "device", "detail", "at", "actor")
    ):
        hosts = list(dict.fromkeys(event.host for event in run if event.host))
        if kind in ("claim.granted", "claim.released") and detail and detail.startswith(_RESIZES):
            yield HistoryEntry(detail.capitalize(), None, hosts, None, at, actor)
        elif (kind, detail) == ("claim.recovered", "given up"):
            yield HistoryEntry("Recovered by leaving", device, hosts, None, at, actor)
        else:
            title = _TITLES.get(kind) or kind.partition(".")[2].replace("_", " ").capitalize()
            yield HistoryEntry(title, device, hosts, detail, at, actor)
