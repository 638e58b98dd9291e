"""Remembers what follows from a request alone, from one decision to the next.

A fleet is asked for the same few things again and again. A request holds dicts and so has no hash, but its
encoding does, and equal requests share their `@derived` answers under that.
"""

from collections.abc import Hashable
from functools import lru_cache

from msgspec import msgpack

from slotwise.model.base import Value
from slotwise.model.requests import Request
from slotwise.state.interning import DerivedAnswers

MAX_KEY_BYTES = 2048
"""Nothing is remembered under an encoding that is longer."""
_REQUESTS_KEPT = 1024


class PreparedRequest(Value, frozen=True):
    """A request, with the answers that are derived from any that equals it."""

    request: Request
    key: Hashable | None
    """It is None if the request is too large to be remembered."""
    derived_answers: DerivedAnswers


def prepare(request: Request) -> PreparedRequest:
    encoded = msgpack.encode(request)
    if len(encoded) > MAX_KEY_BYTES:
        return PreparedRequest(request, None, {})
    # The encoding does not tell subclasses of `Need` apart.
    key = (encoded, *map(type, request.needs.values()))
    return PreparedRequest(request, key, _answers_about(key))


@lru_cache(_REQUESTS_KEPT)
def _answers_about(_key: Hashable) -> DerivedAnswers:
    return {}
