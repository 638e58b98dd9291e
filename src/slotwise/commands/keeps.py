"""What follows when a waiting claim keeps other providers than before, or no longer waits."""

from msgspec.structs import replace

from slotwise.fleet.fleet import Fleet
from slotwise.model.records import Change


def after_keeps(before: dict[str, tuple[str, ...]], fleet: Fleet, change: Change) -> Change:
    """`before` is from `keeps_of`, and `change` has been applied since. Notices end with their cause."""
    now = keeps_of(fleet, change)
    if before == now:
        return Change()
    kept = {uuid for keeper in fleet.keepers for uuid in fleet.consumers[keeper].keeps}
    touched = sorted({uuid for keeps in (*before.values(), *now.values()) for uuid in keeps})
    providers = (own for uuid in touched if (own := fleet.providers.get(uuid)) and own.kept != (uuid in kept))
    just_noticed = {own.uuid for own in change.progressed}
    noticed = (fleet.consumers[uuid] for uuid in fleet.noticed if uuid not in just_noticed)
    return Change(
        providers=tuple(replace(own, kept=not own.kept) for own in providers),
        progressed=tuple(
            replace(own, preempt_at=None, preempted_by=None) for own in noticed if own.preempted_by in before
        ),
    )


def keeps_of(fleet: Fleet, change: Change) -> dict[str, tuple[str, ...]]:
    uuids = (*change.dropped_consumers, *(own.uuid for own in (*change.consumers, *change.progressed)))
    return {uuid: own.keeps for uuid in uuids if (own := fleet.consumers.get(uuid)) and own.keeps}
