"""Commands that work on the database itself, with no server between."""

from pathlib import Path
from typing import TYPE_CHECKING

from slotwise.cli.options import Database, Json, database
from slotwise.cli.output import print_json, say

if TYPE_CHECKING:
    from slotwise.store.backups import Copied


def backup(file: Path, /, *, db: Database = None, as_json: Json = False) -> None:
    """Copy the ledger into a new SQLite file. Its servers keep running."""
    from slotwise.store.backups import back_up

    _conclude("Backed up", back_up(database(db), file), as_json)


def restore(file: Path, /, *, db: Database = None, as_json: Json = False) -> None:
    """Copy a backup, or a stopped server's SQLite ledger, into a new or empty database."""
    from slotwise.store import backups

    _conclude("Restored", backups.restore(file, database(db)), as_json)


def _conclude(verb: str, copied: "Copied", as_json: bool) -> None:
    if as_json:
        print_json(copied._asdict())
    else:
        say(f"{verb} revision {copied.revision}: {copied.providers} providers and {copied.claims} claims.")
