"""Hosts as the ledger's records describe them, whose states are built only when they are needed."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from operator import attrgetter

from msgspec import msgpack

from slotwise.model.records.providers import Provider
from slotwise.model.records.stored_form import StoredForm
from slotwise.state.device import Holding
from slotwise.state.host import NO_HOST, HostState, build_host_state
from slotwise.state.interning import derived

_DIGEST_BYTES = 16
_NO_DIGEST = b""

_encode, _name = msgpack.Encoder().encode, attrgetter("name")
_as_loaded = StoredForm(Provider).as_loaded


class _HostBuilder:
    """Builds each host like the last. Those that are visited together are often alike, and share parts."""

    def __init__(self) -> None:
        self._last = NO_HOST

    def build(self, providers: Sequence[Provider], holdings: Sequence[Holding]) -> HostState:
        self._last = host = build_host_state(providers, holdings, self._last)
        return host


class StoredHost:
    """A host's records. All copies of an index share one, and so its state is built once."""

    def __init__(
        self, name: str, providers: Sequence[Provider], holdings: Sequence[Holding], builder: _HostBuilder
    ) -> None:
        self.name, self._providers, self._holdings, self._builder = name, providers, holdings, builder

    @cached_property
    def state(self) -> HostState:
        return self._builder.build(self._providers, self._holdings)

    @cached_property
    def digest(self) -> bytes:
        return _digest(self._providers, self._holdings)


def stored_hosts(
    providers: Mapping[str, Provider], holdings_by_host: Mapping[str, Sequence[Holding]]
) -> dict[str, StoredHost]:
    """Return the host of each tree of providers, by name."""
    trees: dict[str, list[Provider]] = {}
    for provider in providers.values():
        trees.setdefault(provider.root, []).append(provider)
    builder = _HostBuilder()
    return {
        name: StoredHost(name, tree, holdings_by_host.get(name, ()), builder)
        for root, tree in trees.items()
        for name in [providers[root].name]
    }


@derived
def digest_of(host: HostState) -> bytes:
    """Return the digest that the host has as a `StoredHost`.

    That of a booked host is empty, since its records leave out its bookings. So a restart indexes it afresh.
    """
    return _NO_DIGEST if host.bookings else _digest(map(_as_loaded, host.providers.values()), host.holdings)


def _digest(providers: Iterable[Provider], holdings: Iterable[Holding]) -> bytes:
    encoded = _encode(sorted(providers, key=_name)) + b"".join(sorted(map(_encode, holdings)))
    return hashlib.sha256(encoded).digest()[:_DIGEST_BYTES]
