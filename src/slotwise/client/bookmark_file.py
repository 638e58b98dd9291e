"""Keeps an agent's bookmarks, by which a server can tell that its ledger has gone back."""

from contextlib import suppress
from pathlib import Path

from slotwise.client import local_files
from slotwise.model.access import BOOKMARKS_KEPT
from slotwise.model.errors import BadInput

_SEPARATOR = ","


class BookmarkFile:
    """The newest bookmark of each of the last few series. A ledger begins a new series at each restore.

    The older ones are kept because a snapshot may be from before a restore. Failing to read or write the file
    must not keep the agent from its work.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.text = ""
        """The bookmarks, the newest first, with commas between them."""
        with suppress(BadInput):
            self.text = local_files.read_word(path) or ""
        self._saved_text = self.text

    def add(self, bookmark: str) -> None:
        series = _series_of(bookmark)
        others = [kept for kept in self.text.split(_SEPARATOR) if _series_of(kept) not in (series, "")]
        self.text = _SEPARATOR.join([bookmark, *others][:BOOKMARKS_KEPT])

    def save(self) -> None:
        if (text := self.text) != self._saved_text:
            with suppress(BadInput):
                local_files.write_atomically(self._path, text)
                self._saved_text = text


def _series_of(bookmark: str) -> str:
    return bookmark.partition(".")[0]
