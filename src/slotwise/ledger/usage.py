"""Ends and begins claims' periods of usage, whichever command has changed them."""

from collections import ChainMap
from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from slotwise.model.records.consumers import Consumer
from slotwise.model.records.providers import Provider
from slotwise.model.records.registry import Change, deleted, written
from slotwise.model.usage import HeldUnits, UsagePeriod, held_units, period_until, to_milliseconds
from slotwise.state.fleet import Fleet


def with_usage_dated(fleet: Fleet, change: Change, now: datetime) -> tuple[Change, list[UsagePeriod]]:
    """Return a change that `fleet` has not applied yet with each claim's `usage_since` set.

    Beside it are the periods that it ends. A claim's next period never begins before its last one did, so
    no time is counted twice if the clock steps back.
    """
    now_ms = to_milliseconds(now)
    ended: list[UsagePeriod] = []
    providers = fleet.providers
    new_providers: Mapping[str, Provider] = providers
    if change.providers:
        new_providers = ChainMap({new.uuid: new for new in written(change.providers)}, providers)
    renamed = {claim.uuid: claim for claim in fleet.consumers_on_renamed_products(change)}

    def end_period(claim: Consumer, units: HeldUnits) -> None:
        if period := period_until(claim, units, now_ms):
            ended.append(period)

    def dated(new: Consumer, *, may_hold_other_units: bool) -> Consumer:
        old = fleet.consumers.get(new.uuid)
        if old is None or old.usage_since is None:
            return replace(new, usage_since=now_ms)
        since = old.usage_since
        is_billed_alike = old.project == new.project and old.labels == new.labels
        if may_hold_other_units or not is_billed_alike:
            units = held_units(old, providers)
            if not is_billed_alike or units != held_units(new, new_providers):
                end_period(old, units)
                since = max(since, now_ms)
        return new if new.usage_since == since else replace(new, usage_since=since)

    for uuid in deleted(change.consumers):
        end_period(released := fleet.consumers[uuid], held_units(released, providers))
    progressed = {**renamed, **{claim.uuid: claim for claim in change.progressed}}.values()
    return replace(
        change,
        consumers={
            uuid: claim and dated(claim, may_hold_other_units=True)
            for uuid, claim in change.consumers.items()
        },
        progressed=tuple([dated(claim, may_hold_other_units=claim.uuid in renamed) for claim in progressed]),
    ), ended
