"""The book on disk, and the notes that `slotwise kubernetes restore` leaves for the driver."""

import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from slotwise.client.local import write_whole
from slotwise.kubernetes.dra.book import Book
from slotwise.model.base import Value
from slotwise.model.errors import BadInput
from slotwise.model.hosts import Restoration

_FORMAT = 1


class _File(Value, frozen=True):
    format: int
    book: Book


class Desk:
    def __init__(self, folder: Path) -> None:
        self._folder, self._path = folder, folder / "kubernetes.json"

    def read(self) -> Book:
        try:
            data = self._path.read_bytes()
            if (found := msgspec.json.decode(data, type=dict).get("format")) != _FORMAT:
                raise BadInput(f"{self._path}: has format {found}, from a newer Slotwise. Upgrade this one.")
            return msgspec.json.decode(data, type=_File).book
        except FileNotFoundError:
            return Book()
        except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadInput(
                f"{self._path}: cannot be read: {error}. If it cannot be mended, move it away: what pods "
                "hold then shows as occupied, and is offered to nobody."
            ) from None

    def write(self, book: Book) -> None:
        write_whole(self._path, msgspec.json.encode(_File(_FORMAT, book), order="deterministic").decode())

    def leave(self, wish: Restoration) -> None:
        write_whole(self._folder / f"restore-{secrets.token_hex(8)}.json", msgspec.json.encode(wish).decode())

    def wishes(self) -> Iterator[Restoration]:
        for path in sorted(self._folder.glob("restore-*.json")):
            data = path.read_bytes()
            path.unlink()
            with suppress(msgspec.DecodeError):
                yield msgspec.json.decode(data, type=Restoration)
