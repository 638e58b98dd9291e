"""From what `--db` says to a store."""

from collections.abc import Iterator
from contextlib import contextmanager

from slotwise.model.errors import BadInput, extra
from slotwise.store import sqlite
from slotwise.store.store import Store


@contextmanager
def open_store(location: str) -> Iterator[Store]:
    scheme, is_url, rest = location.partition("://")
    if is_url and scheme.partition("+")[0] in ("postgresql", "postgres"):
        with extra("postgres", "--db postgresql://"):
            from slotwise.store import postgres
        connecting = postgres.connect(f"postgresql://{rest}")
    elif is_url and not location.startswith("sqlite:///"):
        raise BadInput(f"--db: {scheme}:// is not supported. Give an SQLite file, or a postgresql:// URL.")
    else:
        connecting = sqlite.connect(location)
    with connecting as connection:
        yield Store(connection)


def without_secrets(location: str) -> str:
    """For the log. A URL may hold a password in several places, so only its scheme is safe."""
    return location.partition("://")[0]
