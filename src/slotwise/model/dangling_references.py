"""Finds records that refer to a missing provider, from which no fleet could be built."""

from collections.abc import Iterator

from slotwise.model.records.registry import Change, written


def find_dangling_references(stored: Change) -> Iterator[str]:
    """Yield a sentence for each provider without its parent, and each allocation without its provider."""
    providers = written(stored.providers)
    provider_uuids = {provider.uuid for provider in providers}
    for provider in providers:
        if provider.root not in provider_uuids or (provider.parent or provider.root) not in provider_uuids:
            yield f"provider {provider.name} has lost its parent"
    for claim in written(stored.consumers):
        for allocation in claim.allocations:
            if allocation.provider not in provider_uuids:
                yield f"claim {claim.name} holds provider {allocation.provider}, which is gone"
    for cleanup in written(stored.cleanups):
        if cleanup.allocation.provider not in provider_uuids:
            yield f"a cleanup holds provider {cleanup.allocation.provider}, which is gone"
