"""Explains why another segment does not fit, although some of its replicas would."""

from msgspec.structs import replace

from slotwise.model.requests import with_host_rules
from slotwise.model.segments import segment_sizes
from slotwise.scheduler.capacity import capacity
from slotwise.scheduler.demand_building import GangRequest, required_demands
from slotwise.scheduler.quota_headroom import NO_LIMIT
from slotwise.scheduler.refusals.phrases import join_with_and
from slotwise.solver.budget import Budget, OutOfBudget
from slotwise.state.index.host_index import HostIndex


def describe_next_segment(index: HostIndex, gang: GangRequest, budget: Budget) -> str | None:
    """Name the smallest segment of a gang that does not fit, or return None if one of each size does."""
    rules = [rule for rule in gang.request.hosts.rules if rule.strength != "preferred"]
    for size in segment_sizes(rules):
        of_this_size = [rule for rule in rules if rule.every == size]
        within = [rule for rule in rules if not rule.every or (rule.every < size and size % rule.every == 0)]
        one_segment = with_host_rules(
            gang.request, within + [replace(rule, every=None) for rule in of_this_size]
        )
        # The rules of a new segment do not bind it to the replicas that are there.
        (beside_others,) = required_demands(
            index, [gang._replace(request=with_host_rules(gang.request, within))]
        )
        (alone,) = required_demands(
            index, [GangRequest(replace(one_segment, replicas=size), rails=gang.rails)]
        )
        count = capacity(index, alone._replace(hosts=beside_others.hosts), NO_LIMIT, budget)
        if not count.exact:
            raise OutOfBudget
        if count.fits < size:
            named_rules = join_with_and([f"`{rule}`" for rule in of_this_size])
            return f"At most {count.fits:,} of a segment's {size:,} replicas fit under {named_rules}."
    return None
