"""Keeps an agent's newest bookmark, by which a server can tell that its ledger has gone back."""

from contextlib import suppress
from pathlib import Path

from slotwise.client import local_files
from slotwise.model.errors import BadInput


class BookmarkFile:
    """A bookmark that outlasts the agent. Failing to read or write it must not keep the agent from work."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.newest: str | None = None
        with suppress(BadInput):
            self.newest = local_files.read_word(path)

    def save(self) -> None:
        if self.newest:
            with suppress(BadInput):
                local_files.write_atomically(self._path, self.newest)
