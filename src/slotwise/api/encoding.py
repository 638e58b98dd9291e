"""Encodes replies as JSON.

One call of the encoder stops every thread, so a large reply is encoded a replica at a time.
"""

import asyncio
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import replace

from slotwise.model.answers import PlanAnswer
from slotwise.model.claims import Claim, Replica
from slotwise.model.yield_points import with_yield_points
from slotwise.server.claim_views import FEW_ASSIGNMENTS

_ENCODER_THREAD = ThreadPoolExecutor(1, "encode")


async def encode_document(document: object) -> bytes:
    """Encode a document, in a thread if it is large.

    The thread's queue never refuses work, since the reply may tell of a change that has already been made.
    """
    if sum([len(replica.assignments) for replica in _replicas_in(document)]) > FEW_ASSIGNMENTS:
        return await asyncio.get_running_loop().run_in_executor(_ENCODER_THREAD, encode_in_pieces, document)
    return msgspec.json.encode(document)


def encode_in_pieces(document: object) -> bytes:
    return msgspec.json.encode(_with_encoded_replicas(document))


def _replicas_in(document: object) -> Iterable[Replica]:
    match document:
        case Claim():
            return *document.replicas, *document.destinations.values()
        case PlanAnswer():
            return chain.from_iterable(document.placements)
        case list():
            return chain.from_iterable(map(_replicas_in, document))
    return ()


def _with_encoded_replicas(document: object) -> object:
    """Return the document with each replica replaced by its JSON."""
    match document:
        case Claim():
            destinations = zip(
                document.destinations, _encode_each(document.destinations.values()), strict=True
            )
            return replace(
                document, replicas=_encode_each(document.replicas), destinations=dict(destinations)
            )
        case PlanAnswer():
            return replace(document, placements=tuple(map(_encode_each, document.placements)))
        case list():
            return [_with_encoded_replicas(item) for item in document]
    return document


def _encode_each(replicas: Iterable[Replica]) -> tuple[Any, ...]:
    return tuple(msgspec.Raw(msgspec.json.encode(replica)) for replica in with_yield_points(replicas))
