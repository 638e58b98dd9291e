"""Gathers every route that needs a token."""

from slotwise.api import (
    administration,
    agents,
    claims,
    fabric_domains,
    fabrics,
    faults,
    harvester,
    history,
    hosted_replicas,
    hosts,
    launch_files,
    planning,
    quotas_and_profiles,
    reservations,
    tokens,
    usage,
)

ROUTES = tuple(
    route
    for module in (
        hosts,
        fabrics,
        fabric_domains,
        faults,
        claims,
        launch_files,
        reservations,
        planning,
        quotas_and_profiles,
        agents,
        hosted_replicas,
        history,
        usage,
        tokens,
        administration,
        harvester,
    )
    for route in module.ROUTES
)
