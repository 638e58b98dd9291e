"""One batch of commands, from the lock to the commit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from slotwise.commands.consequences import enact
from slotwise.fleet.fleet import Fleet
from slotwise.model.records import Change
from slotwise.store.store import Store, Version

Command = Callable[[Fleet], tuple[Change, Callable[[], object]]]
"""Decides on a change. The second part makes the reply, from the fleet as the change leaves it."""


class Committed(NamedTuple):
    """What readers must do to catch up, and each command's reply or exception."""

    reloaded: Fleet | None
    changes: list[Change]
    outcomes: list[object]


class Writer:
    """Decides against a draft of its own, so that readers never see what is not yet durable."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._draft = Fleet()
        self._version: Version | None = None

    def commit(self, commands: Sequence[Command]) -> Committed:
        """Without commands, this only catches up, and takes the lock only if it must reload."""
        if not commands and (known := self._version):
            with self._store.unlocked() as version:
                missed = self._store.between(known, version)
            if missed is not None:
                self._version = None
                self._follow(missed)
                self._version = version
                return Committed(None, missed, [])
        with self._store.locked() as version:
            # If anything from here on fails, even the commit itself, the next batch reloads.
            known, self._version = self._version, None
            reloaded, missed = self._catch_up(known, version)
            changes: list[Change] = []
            outcomes = [self._decide(command, changes) for command in commands]
            if changes:
                version = self._store.write(version, changes)
        self._version = version
        return Committed(reloaded, missed + changes, outcomes)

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

    def _decide(self, command: Command, changes: list[Change]) -> object:
        try:
            change, reply = command(self._draft)
        except Exception as error:  # deciding changes nothing, so the rest of the batch is unharmed
            return error
        if change:
            changes += enact(self._draft, change)
        return reply()
