"""Saves snapshots of the index in the store, and loads a fleet with the help of the last one."""

import hashlib
from functools import cache
from pathlib import Path

from msgspec import msgpack

from slotwise import model, state
from slotwise.state.fleet import Fleet
from slotwise.state.index.host_index import HostIndex
from slotwise.state.index.snapshots import NO_SNAPSHOT, IndexSnapshot
from slotwise.store.store import Store


def load_fleet(store: Store) -> Fleet:
    """Load the whole ledger. It needs the lock."""
    records, contents = store.load_checked_records(), store.read_snapshot(_layout())
    return Fleet.load(records, msgpack.decode(contents, type=IndexSnapshot) if contents else NO_SNAPSHOT)


def encode_snapshot(index: HostIndex) -> bytes:
    return msgpack.encode(index.snapshot())


def save_snapshot(store: Store, contents: bytes) -> None:
    store.write_snapshot(contents, _layout())


@cache
def _layout() -> bytes:
    """Return a digest of all the code from which the index follows, so that no change to it is forgotten."""
    digest = hashlib.sha256()
    for package in (model, state):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()
