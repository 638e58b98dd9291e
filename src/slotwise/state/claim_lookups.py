"""Finds claims by name, by their timers, by their place in the queue and by what they have booked."""

from collections.abc import Sequence
from datetime import datetime

from sortedcontainers import SortedDict

from slotwise.model.records.consumers import Consumer
from slotwise.model.records.registry import Records
from slotwise.state.calendar import Calendar
from slotwise.state.held_addresses import HeldAddresses


class RecordsWithClaimLookups(Records):
    """The part of a `Fleet` that follows from each consumer alone."""

    def __init__(self) -> None:
        super().__init__()
        self.claims: SortedDict[tuple[str, str], Consumer] = SortedDict()
        """The consumers, by project and name."""
        self.ready_deadlines: dict[str, datetime] = {}
        """When each claim that is being prepared must be ready, by uuid."""
        self.end_times: dict[str, datetime] = {}
        """When each claim's end comes, or its lease or notice runs out, by uuid."""
        self.queue: SortedDict[tuple[int, int], Consumer] = SortedDict()
        """The waiting claims, in the order in which they are served."""
        self.keeper_priorities: dict[str, int] = {}
        """The priority of each waiting claim that keeps units, by uuid."""
        self.preemptors_by_victim: dict[str, str] = {}
        """For each claim that has been given notice, the claim that will preempt it. Both are uuids."""
        self.calendar = Calendar()
        self.booked_claims: dict[str, Consumer] = {}
        """The waiting claims that have booked a start, by uuid."""
        self.yielding_claims: dict[str, Consumer] = {}
        """The preemptible claims that are in booked room, by uuid."""
        self.drawing_claims: dict[str, str] = {}
        """For each claim that draws on a reservation or waits for one, that reservation. Both are uuids."""
        self.addresses = HeldAddresses()

    def _drop_consumer(self, uuid: str) -> None:
        consumer = self.consumers.pop(uuid)
        self._unindex_consumer(consumer)
        del self.claims[consumer.project, consumer.name]

    def _store_consumers(self, consumers: Sequence[Consumer]) -> None:
        """Store consumers that are in no lookup of addresses, of timers or of the queue, and enter them."""
        self.claims.update({(consumer.project, consumer.name): consumer for consumer in consumers})
        for consumer in consumers:
            self.consumers[consumer.uuid] = consumer
            self._index_consumer(consumer)

    def _index_consumer(self, consumer: Consumer) -> None:
        if consumer.networking.addresses:
            self.addresses.add(consumer)
        if consumer.preparation.deadline:
            self.ready_deadlines[consumer.uuid] = consumer.preparation.deadline
        if consumer.lifetime.ends_at:
            self.end_times[consumer.uuid] = consumer.lifetime.ends_at
        if consumer.state == "waiting":
            self.queue[queue_key(consumer)] = consumer
        if consumer.queue.kept_units:
            self.keeper_priorities[consumer.uuid] = consumer.priority
        if consumer.queue.room:
            self.booked_claims[consumer.uuid] = consumer
            self.calendar.book(consumer.uuid, consumer.queue.room.bookings(consumer.uuid, "kept"))
        if consumer.lifetime.reservation:
            self.drawing_claims[consumer.uuid] = consumer.lifetime.reservation
        if consumer.lifetime.yields_at and not consumer.lifetime.lapsed:
            self.yielding_claims[consumer.uuid] = consumer
        if consumer.lifetime.preempted_by and consumer.lifetime.lapsed != "preempted":
            self.preemptors_by_victim[consumer.uuid] = consumer.lifetime.preempted_by

    def _unindex_consumer(self, consumer: Consumer) -> None:
        """Remove a consumer from the lookups of addresses, of timers and of the queue."""
        for lookup in (
            self.ready_deadlines,
            self.end_times,
            self.keeper_priorities,
            self.preemptors_by_victim,
            self.yielding_claims,
            self.drawing_claims,
        ):
            lookup.pop(consumer.uuid, None)
        if self.booked_claims.pop(consumer.uuid, None):
            self.calendar.book(consumer.uuid, {})
        if consumer.networking.addresses:
            self.addresses.remove(consumer)
        if consumer.state == "waiting":
            del self.queue[queue_key(consumer)]


def queue_key(claim: Consumer) -> tuple[int, int]:
    """Return a waiting claim's key in the queue: the higher priority first, and then the earlier ticket."""
    return -claim.priority, claim.queue.ticket
