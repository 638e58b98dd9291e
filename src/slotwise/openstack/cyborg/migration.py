"""Copies a running Cyborg service into Slotwise's accelerator API."""

import msgspec

from slotwise.model.errors import BadInput, NotFound
from slotwise.openstack.cyborg.copies import ImportResult
from slotwise.openstack.service_client import ServiceClient

# Cyborg sends each of these lists whole, with no pages.
_PATHS_BY_LIST = {
    "device_profiles": "/device_profiles",
    "arqs": "/accelerator_requests",
    "deployables": "/deployables",
}


def copy_cyborg(source_url: str, target_url: str) -> ImportResult:
    """Read Cyborg's lists, and have Slotwise import them. Each URL may end in /v2, as in the catalog."""
    with _connect(source_url) as source, _connect(target_url) as target:
        if source.url == target.url:
            raise BadInput("The two URLs are the same. Give Cyborg's first, and Slotwise's after --to.")
        try:
            lists = {name: source.get(path)[name] for name, path in _PATHS_BY_LIST.items()}
        except (LookupError, TypeError, NotFound):
            raise BadInput(f"{source.url} is not a Cyborg service. Give its URL from the catalog.") from None
        try:
            return msgspec.convert(target.send("POST", "/import", lists), ImportResult)
        except (NotFound, msgspec.ValidationError):
            raise BadInput(
                f"{target.url} is not Slotwise's accelerator API. Give the server's URL and /accelerator."
            ) from None


def _connect(url: str) -> ServiceClient:
    return ServiceClient(url.rstrip("/").removesuffix("/v2") + "/v2")
