"""Commands that look after the database."""

from pathlib import Path
from typing import TYPE_CHECKING

from slotwise.cli.options import Database, Json, Server, database
from slotwise.cli.output import print_json, say

if TYPE_CHECKING:
    from slotwise.store.backups import Copied


def backup(file: Path, /, *, db: Database = None, as_json: Json = False) -> None:
    """Copy the ledger into a new SQLite file. Its servers keep running."""
    from slotwise.store.backups import back_up

    _conclude("Backed up", back_up(database(db), file), as_json)


def restore(file: Path, /, *, db: Database = None, replace: bool = False, as_json: Json = False) -> None:
    """Copy a backup, or a stopped server's SQLite ledger, into a new or empty database.

    Args:
        replace: Discard what the database holds. Servers on PostgreSQL may keep running.
    """
    from slotwise.store import backups

    _conclude("Restored", backups.restore(file, database(db), replace=replace), as_json)


def verify(*, db: str | None = None, as_json: Json = False, server: Server = Server()) -> int:
    """Check that nothing is held twice or in part, and that a server's memory agrees with its database.

    Args:
        db: Check this database or backup itself, with no server.
    """
    if db:
        from slotwise.fleet.audit import verdict
        from slotwise.store.backups import contents

        found = verdict(*contents(db))
    else:
        with server.connect() as client:
            found = client.verify()
    if as_json:
        print_json(found)
    else:
        for fault in found.faults:
            say(f"fault: {fault}")
        state = "is not sound" if found.faults else "is sound"
        say(f"Revision {found.revision}, with {found.hosts} hosts and {found.claims} claims, {state}.")
    return int(bool(found.faults))


def _conclude(verb: str, copied: "Copied", as_json: bool) -> None:
    if as_json:
        print_json(copied._asdict())
    else:
        say(f"{verb} revision {copied.revision}: {copied.providers} providers and {copied.claims} claims.")
