"""The file in which an agent remembers its work across restarts.

It has an *entry* for each unit that the agent has started on, which outlives a reboot. It also has
*notes*, such as the driver that a function had before it went to VFIO. Notes describe state that a reboot
resets, so they are dropped at a reboot.

The fields of `JournalEntry` and `_JournalFile`, and the keys of the notes, are a released format.
"""

import fcntl
import os
import secrets
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Literal, TypeVar, get_args

import msgspec
from msgspec.structs import replace

from slotwise.client.local_files import write_atomically
from slotwise.model.base import Value
from slotwise.model.errors import BadInput
from slotwise.model.orders import Order, Orders, UnitKey

K = TypeVar("K")
V = TypeVar("V")

Stage = Literal["noted", "touched", "delivered", "finished"]
_STAGES_IN_ORDER = get_args(Stage)
_FORMAT = 1

# With a function's address after it, this is the key of the note that names its last tenant.
LAST_TENANT_PREFIX = "last tenant of "
# This note says that, in this boot, devices may have had tenants that no note names.
UNKNOWN_TENANTS_NOTE = "unknown tenants"
# This note stays until the ledger has said whether it knew the host before the journal began.
_NEW_JOURNAL_NOTE = "new journal"


class JournalEntry(Value, frozen=True):
    """The record of one unit, which is written before the unit is first touched.

    Its `stage` goes from `noted` to `touched` with the first change, to `delivered` once the unit is
    ready for its tenant, and to `finished` once the unit has been given back.
    """

    order: Order  # This is the last order that the ledger gave about the unit.
    kind: str  # This names the kind of device, such as "pci".
    attributes: dict[str, str]  # The device is recognised by these if its address changes.
    cdi_names: tuple[str, ...] = ()  # Containers may have been given the unit under any of these.
    stage: Stage = "noted"

    @property
    def is_finished(self) -> bool:
        return self.stage == "finished"


class _JournalFile(Value, frozen=True, omit_defaults=False):
    """The contents of journal.json."""

    format: int
    boot: str = ""  # This is the kernel's id of the boot in which the notes were made.
    machine: str | None = None
    entries: tuple[JournalEntry, ...] = ()
    notes: dict[str, str] = {}
    notes_tenants: bool = False  # This is false in a file from a release that did not note last tenants.


class Journal:
    """An open journal, which threads may share. Every change is on disk before its call returns.

    Opening it takes a lock, so that only one agent manages a machine. A `read_only` journal takes no
    lock, and changes only in memory.
    """

    def __init__(self, folder: Path, boot: str, *, read_only: bool = False) -> None:
        self.folder, self._path, self._boot = folder, folder / "journal.json", boot
        self._lock, self._read_only = threading.RLock(), read_only
        self._agent_lock_descriptor = None if read_only else _take_agent_lock(folder)
        try:
            stored = _read_file(self._path, boot)
        except BadInput:
            self.close()
            raise
        self._machine_id = stored.machine
        entries = {entry.order.unit.key: entry for entry in stored.entries}
        self.entries = _SavedDict(entries, self._lock, self._save)
        self.notes = _SavedDict(_notes_of_boot(stored, boot), self._lock, self._save)

    def advance_stage(self, key: UnitKey, stage: Stage) -> None:
        """Move a unit's entry on to `stage`, unless the entry is gone or has come further."""
        with self._lock:
            entry = self.entries.get(key)
            if entry and _STAGES_IN_ORDER.index(entry.stage) < _STAGES_IN_ORDER.index(stage):
                self.entries[key] = replace(entry, stage=stage)

    def replace_entries(
        self, observed: Mapping[UnitKey, JournalEntry], planned: Mapping[UnitKey, JournalEntry]
    ) -> None:
        """Replace all entries with the `planned` ones, which were worked out from the `observed` ones.

        A worker may have advanced an entry since it was observed. Such an entry keeps its new stage.
        """
        with self._lock:
            current = self.entries.snapshot
            next_entries = dict(planned)
            for key in planned.keys() & observed.keys() & current.keys():
                if current[key].stage != observed[key].stage:
                    next_entries[key] = replace(planned[key], stage=current[key].stage)
            self.entries.apply(next_entries, deleted=frozenset(current.keys() - planned.keys()))

    def pin_machine_id(self, observed_id: str | None) -> str | None:
        """Return the machine's id. The first call stores `observed_id`, or a random id if there is none.

        The first id stands, because a machine's fingerprint changes when one of its NICs goes to a VM.
        """
        with self._lock:
            if self._machine_id is None:
                self._machine_id = observed_id or (None if self._read_only else secrets.token_hex(16))
                self._save()
            return self._machine_id

    def note_unknown_tenants(self, orders: Orders) -> None:
        """Forget the devices' last tenants if the orders show that this journal may have missed some.

        It has missed them if the ledger knew the host's devices before the journal began, or has given
        them out while the host was not managed.
        """
        is_new_journal = _NEW_JOURNAL_NOTE in self.notes
        if orders.devices and (orders.unmanaged or is_new_journal):
            last_tenant_keys = frozenset(key for key in self.notes if key.startswith(LAST_TENANT_PREFIX))
            self.notes.apply({UNKNOWN_TENANTS_NOTE: "yes"}, deleted=last_tenant_keys | {_NEW_JOURNAL_NOTE})
        elif orders.version and is_new_journal:  # The ledger has answered, and knows no device here.
            self.notes.apply({}, deleted=frozenset([_NEW_JOURNAL_NOTE]))

    def close(self) -> None:
        """Give up the lock, so that another agent may manage the machine."""
        if self._agent_lock_descriptor is not None:
            os.close(self._agent_lock_descriptor)

    def _save(self) -> None:
        if self._read_only:
            return
        contents = _JournalFile(
            format=_FORMAT,
            boot=self._boot,
            machine=self._machine_id,
            entries=tuple(self.entries.snapshot.values()),
            notes=self.notes.snapshot,
            notes_tenants=True,
        )
        write_atomically(self._path, msgspec.json.encode(contents).decode())


class _SavedDict(MutableMapping[K, V]):
    """A mapping that calls `save` after each change, and undoes the change if it cannot be saved."""

    def __init__(
        self, items: dict[K, V], lock: AbstractContextManager[object], save: Callable[[], None]
    ) -> None:
        self._items, self._lock, self._save = items, lock, save

    @property
    def snapshot(self) -> dict[K, V]:
        """The current items. A change replaces this dict and never alters it, so it needs no lock to read."""
        return self._items

    def apply(self, updated: dict[K, V], deleted: frozenset[K] = frozenset()) -> None:
        """Set the `updated` items and remove the `deleted` keys, with at most one write."""
        with self._lock:
            previous_items = self._items
            merged_items = previous_items | updated
            self._items = {key: value for key, value in merged_items.items() if key not in deleted}
            try:
                if self._items != previous_items:
                    self._save()
            except BadInput:
                self._items = previous_items
                raise

    def __getitem__(self, key: K) -> V:
        return self._items[key]

    def __setitem__(self, key: K, value: V) -> None:
        self.apply({key: value})

    def __delitem__(self, key: K) -> None:
        if key not in self._items:
            raise KeyError(key)
        self.apply({}, deleted=frozenset([key]))

    def __iter__(self) -> Iterator[K]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def _read_file(path: Path, boot: str) -> _JournalFile:
    """Return the stored journal, or an empty one that is marked as new if there is no file."""
    try:
        data = path.read_bytes()
        stored_format = msgspec.json.decode(data, type=dict).get("format")
        if stored_format != _FORMAT:
            raise BadInput(f"{path}: has format {stored_format}, from a newer Slotwise. Upgrade this one.")
        return msgspec.json.decode(data, type=_JournalFile)
    except FileNotFoundError:
        return _JournalFile(_FORMAT, boot, notes={_NEW_JOURNAL_NOTE: "yes"}, notes_tenants=True)
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadInput(
            f"{path}: cannot be read: {error}. If it cannot be mended, move it away: the ledger's claims "
            "stay, but their devices will not get their old drivers back."
        ) from None


def _notes_of_boot(stored: _JournalFile, boot: str) -> dict[str, str]:
    """Return the stored notes if they were made in this boot, and otherwise none."""
    if stored.boot != boot:
        return {}
    return stored.notes if stored.notes_tenants else stored.notes | {UNKNOWN_TENANTS_NOTE: "yes"}


def _take_agent_lock(folder: Path) -> int:
    """Lock the folder against other agents, and return the descriptor that holds the lock."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        descriptor = os.open(folder / "agent.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise BadInput(f"{folder}: cannot be written: {error.strerror}. Set XDG_STATE_HOME.") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise BadInput(f"{folder}: another agent manages this machine. Stop that one first.") from None
    return descriptor
