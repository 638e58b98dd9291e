"""Every route that needs a token."""

from slotwise.api.native import agents, claims, harvester, history, hosts, planning, sharing, tokens, upkeep

ROUTES = tuple(
    route
    for room in (hosts, claims, planning, sharing, agents, history, tokens, upkeep, harvester)
    for route in room.ROUTES
)
