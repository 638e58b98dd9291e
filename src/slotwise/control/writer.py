"""One batch of commands, from the lock to the commit."""

import random
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import structlog

from slotwise.commands.consequences import enact
from slotwise.fleet.fleet import Fleet
from slotwise.fleet.index import HostIndex
from slotwise.model.events import SERVER, Event, Stamp
from slotwise.model.records import Change
from slotwise.model.restores import distrusted
from slotwise.store.store import Store, Version

Command = Callable[[Fleet], tuple[Change, Callable[[], object]]]
"""Decides on a change. The second part makes the reply, from the fleet as the change leaves it."""

_log = structlog.get_logger()


class Committed(NamedTuple):
    """What readers must do to reach `version`, and each command's reply or exception.

    `hosts` are as the `changes`, if any, have left them: readers need not work that out again.
    """

    version: Version
    reloaded: Fleet | None
    changes: list[Change]
    outcomes: list[object]
    hosts: HostIndex | None = None


class Writer:
    """Decides against a draft of its own, so that readers never see what is not yet durable."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._draft = Fleet()
        self._drafted: Version | None = None  # None if the draft cannot be trusted
        self._served: Version | None = None
        self._failed = False
        self._nonces = random.Random()  # they must differ, but are no secret

    def commit(self, commands: Sequence[tuple[str, Command]]) -> Committed:
        """Each comes with its actor. Without any, this only catches up, and locks only if it must reload.

        It also locks after a failure. A restarted PostgreSQL shows commits that its standby may lack, and
        to commit a lock waits until the standby has them.
        """
        had_failed, self._failed = self._failed, True
        committed = self._commit(commands, had_failed)
        self._failed = False
        return committed._replace(hosts=self._draft.hosts.copy()) if committed.changes else committed

    def _commit(self, commands: Sequence[tuple[str, Command]], had_failed: bool) -> Committed:
        if not (commands or had_failed) and (known := self._drafted):
            with self._store.unlocked() as version:
                missed = self._store.between(known, version)
            if missed is not None:
                self._drafted = None
                self._follow(missed)
                self._drafted = self._served = version
                return Committed(version, None, missed, [])
        changes: list[Change] = []
        events: list[Event] = []
        with self._store.locked() as version:
            if had_failed:
                self._store.check_schema()
            # If anything from here on fails, even the commit itself, the next batch reloads.
            known, self._drafted = self._drafted, None
            reloaded, missed = self._catch_up(known, version)
            if reloaded and self._served and self._store.has_lost(self._served, version):
                _log.warning(
                    "the database has gone back in time", served=self._served.revision, found=version.revision
                )
                self._decide(SERVER, _distrust, changes, events)
            outcomes = [self._decide(actor, command, changes, events) for actor, command in commands]
            if changes:
                version = self._store.write(version, changes, events)
        self._drafted = self._served = version
        return Committed(version, reloaded, missed + changes, outcomes)

    def _catch_up(self, known: Version | None, version: Version) -> tuple[Fleet | None, list[Change]]:
        if (missed := known and self._store.between(known, version)) is None:
            self._draft = Fleet()
            self._draft.apply(self._store.everything())
            return self._draft.copy(), []
        self._follow(missed)
        return None, missed

    def _follow(self, changes: list[Change]) -> None:
        for change in changes:
            self._draft.apply(change)

    def _decide(self, actor: str, command: Command, changes: list[Change], events: list[Event]) -> object:
        try:
            change, reply = command(self._draft)
        except Exception as error:  # deciding changes nothing, so the rest of the batch is unharmed
            return error
        if change:
            made, told = enact(
                self._draft, change, Stamp(datetime.now(UTC), actor, self._nonces.randbytes(8).hex())
            )
            changes += made
            events += told
        return reply()


def _distrust(fleet: Fleet) -> tuple[Change, Callable[[], None]]:
    return distrusted(fleet.providers.values(), fleet.consumers.values()), lambda: None
