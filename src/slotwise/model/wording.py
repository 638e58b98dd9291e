"""A request in a few words."""

from slotwise.model.requests import Request
from slotwise.model.sharing import key_of


def wanted(request: Request) -> str:
    """Its needs, much as they are typed."""
    each = (
        " else ".join(
            f"{key_of((own.resource_class, own.type))}={own.count}" for own in (need, *need.otherwise)
        )
        for need in request.needs.values()
    )
    return f"{request.replicas} x " * (request.replicas > 1) + " ".join(each)
