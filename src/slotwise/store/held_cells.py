"""Keeps the table by which the database itself forbids double allocation.

A row has a device's mode, and a bit for each of 63 of its cells. To hold a cell whose bit is set, or to hold
one in another mode, breaks a constraint. Every holder also writes the device's first word, so that modes
clash whichever cells they use.
"""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import chain, cycle

import msgspec
import sqlalchemy as sa

from slotwise.model.records.allocations import ReplicaAllocations
from slotwise.model.records.consumers import Cell, Consumer
from slotwise.store.schema import consumers, held_cells
from slotwise.store.statement_runners import Row, StatementRunner, insert_for

_CELLS_IN_A_WORD = 63  # A database's integers are signed.
_CONSUMER_KEYS = [f"key{number}" for number in range(16)]
"""So many consumers are read by one statement. A fixed number lets it be prepared once."""

_READ_CONSUMERS = sa.select(consumers.c.body).where(
    consumers.c.uuid.in_([sa.bindparam(key) for key in _CONSUMER_KEYS])
)
_FREE = (
    sa.update(held_cells)
    .where(held_cells.c.device == sa.bindparam("of_device"), held_cells.c.word == sa.bindparam("of_word"))
    .values(bits=held_cells.c.bits.bitwise_and(sa.bindparam("kept_bits", type_=sa.BigInteger)))
)
_other_words = held_cells.alias()
_DROP_IF_IDLE = sa.delete(held_cells).where(
    held_cells.c.device == sa.bindparam("of_device"),
    ~sa.exists().where(_other_words.c.device == held_cells.c.device, _other_words.c.bits != 0),
)


class _StoredShares(msgspec.Struct, gc=False):
    shares: tuple[ReplicaAllocations, ...]


_decode_shares = msgspec.json.Decoder(_StoredShares).decode


def hold(runner: StatementRunner, holders: Iterable[Consumer]) -> None:
    """Set the bits of what some consumers hold. The database refuses any that cannot be had."""
    rows: list[Row] = [
        {"device": device, "word": word, "mode": mode, "bits": bits}
        for device, word, mode, bits in _words_of(share for holder in holders for share in holder.shares)
    ]
    runner.execute_many(_hold_statement(runner.dialect), rows)


def free(runner: StatementRunner, consumer_uuids: Sequence[str]) -> None:
    """Clear the bits of what these consumers' rows hold, and drop the devices that are then idle.

    It reads the rows, so that no fault of the server's memory can free what another consumer has.
    """
    shares: list[ReplicaAllocations] = []
    for start in range(0, len(consumer_uuids), len(_CONSUMER_KEYS)):
        keys = dict(zip(_CONSUMER_KEYS, cycle(consumer_uuids[start : start + len(_CONSUMER_KEYS)])))
        for (body,) in runner.fetch_all(_READ_CONSUMERS, keys):
            shares += _decode_shares(body).shares
    rows: list[Row] = [
        {"of_device": device, "of_word": word, "kept_bits": ~bits}
        for device, word, _, bits in _words_of(shares)
    ]
    runner.execute_many(_FREE, rows)
    devices = dict.fromkeys(row["of_device"] for row in rows)
    runner.execute_many(_DROP_IF_IDLE, [{"of_device": device} for device in devices])


def read_all(connection: sa.Connection) -> set[Cell]:
    return {
        Cell(device, word * _CELLS_IN_A_WORD + bit, mode)
        for device, word, mode, bits in connection.execute(sa.select(held_cells))
        for bit in range(bits.bit_length())
        if bits >> bit & 1
    }


@cache
def _hold_statement(dialect: str) -> sa.Insert:
    """Build the insert that adds bits to a word. A clash would make it NULL, which it may not be."""
    statement, stored = insert_for(dialect, held_cells), held_cells.c
    wanted = statement.excluded
    is_free = sa.and_(stored.mode == wanted.mode, stored.bits.bitwise_and(wanted.bits) == sa.text("0"))
    return statement.on_conflict_do_update(
        index_elements=held_cells.primary_key.columns,
        set_={"bits": sa.case((is_free, stored.bits.bitwise_or(wanted.bits)))},
    )


def _words_of(shares: Iterable[ReplicaAllocations]) -> list[tuple[str, int, str, int]]:
    """Return the device, number, mode and bits of each word in some shares, in the order of the table."""
    return sorted(
        [
            (allocation.provider, word, mode, bits)
            for allocation in chain.from_iterable(shares)
            for mode, cells in allocation.guarded_cells
            for word, bits in _split_into_words(cells)
        ]
    )


@lru_cache(1024)
def _split_into_words(cells: int) -> list[tuple[int, int]]:
    starts, word_mask = range(0, cells.bit_length(), _CELLS_IN_A_WORD), (1 << _CELLS_IN_A_WORD) - 1
    words = enumerate(cells >> start & word_mask for start in starts)
    return [(word, bits) for word, bits in words if bits or word == 0]
