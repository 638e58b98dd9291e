"""Every route that needs a token."""

from slotwise.api.native import agents, claims, history, hosts, tokens, upkeep

ROUTES = (*hosts.ROUTES, *claims.ROUTES, *agents.ROUTES, *history.ROUTES, *tokens.ROUTES, *upkeep.ROUTES)
