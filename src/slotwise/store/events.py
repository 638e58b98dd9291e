"""Appends to, trims and queries the table of events."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa
from msgspec.structs import replace

from slotwise.model.errors import HistoryGone
from slotwise.model.events import Event, EventPage, EventQuery
from slotwise.model.handles import pci_address
from slotwise.store.damage import Damaged
from slotwise.store.schema import events
from slotwise.store.statement_runners import StatementRunner

_SCANNED_FOR_A_PAGE = 5000  # A page ends after so many events, however few of them match.
_TRIMMED_AT_A_TIME = 5000

_LAST_ID = sa.select(sa.func.coalesce(sa.func.max(events.c.id), 0))
_FIRST_BODY = sa.select(events.c.body).order_by(events.c.id).limit(1)
_APPEND = sa.insert(events)
_decode = msgspec.json.Decoder(Event).decode


def append(runner: StatementRunner, new_events: Sequence[Event], lowest_id: int = 1) -> None:
    """Number these events and store them. The caller holds the head row, so ids appear in order."""
    rows = [
        {
            "id": event_id,
            "at": _microseconds(event.at),
            "host": event.host,
            "project": event.project,
            "claim": event.claim,
            "body": msgspec.json.encode(replace(event, id=event_id)).decode(),
        }
        for event_id, event in enumerate(new_events, max(runner.fetch_all(_LAST_ID, {})[0][0] + 1, lowest_id))
    ]
    runner.execute_many(_APPEND, rows)


def append_after_a_gap(runner: StatementRunner, event: Event) -> None:
    """Store an event, skipping the ids of those that a restore has lost, since readers may have seen them.

    Events come slower than microseconds, so those ids are all below the time. It is exact in JavaScript too.
    """
    append(runner, [event], lowest_id=_microseconds(event.at))


def check_row(row: Any) -> None:
    """Raise if a row's body cannot be decoded, or belongs to another row."""
    if _decode(row.body).id != row.id:
        raise Damaged(f"event {row.id} has another's id")


def last_id(connection: sa.Connection) -> int:
    return int(connection.execute(_LAST_ID).scalar_one())


def trim(connection: sa.Connection, oldest_kept_id: int) -> None:
    """Delete some of the events before `oldest_kept_id`.

    That event itself stays, though it has expired: it numbers the next, and shows how far back the rest are
    whole.
    """
    if (oldest_id := connection.scalar(sa.select(sa.func.min(events.c.id)))) and oldest_id < oldest_kept_id:
        connection.execute(
            sa.delete(events).where(events.c.id < min(oldest_kept_id, oldest_id + _TRIMMED_AT_A_TIME))
        )


def read_page(connection: sa.Connection, query: EventQuery, limit: int) -> EventPage:
    """Return up to `limit` events that match, oldest first, and the cursor from which to go on."""
    newest_id, first = last_id(connection), _first_event(connection)
    _check_history_reaches(connection, query, first, newest_id)
    after_id = max(first.id - 1 if first else 0, query.after or 0)
    if query.since:
        after_id = max(after_id, _first_id_since(connection, query.since) - 1)
    end_id = _first_id_since(connection, query.until) - 1 if query.until else newest_id
    in_range = _select_matching(query).where(events.c.id > after_id, events.c.id <= min(end_id, newest_id))
    # Devices have no column, so that filter is applied here, to more rows than the page may need.
    scan_limit = _SCANNED_FOR_A_PAGE if query.device else limit
    device_spellings = {query.device, pci_address(query.device or "") or query.device}
    bodies = connection.scalars(in_range.order_by(events.c.id).limit(scan_limit)).all()
    items: list[Event] = []
    for scanned, event in enumerate(map(_decode, bodies), 1):
        devices = {event.device, *(units.device for units in event.units)}
        is_of_the_device = query.device is None or not device_spellings.isdisjoint(devices)
        is_hidden = event.kind.startswith("token.") and not query.with_tokens
        if is_of_the_device and not is_hidden:
            items.append(event)
        if len(items) == limit or scanned == scan_limit:
            return EventPage(tuple(items), event.id, more=True)
    return EventPage(tuple(items), min(max(after_id, end_id), newest_id), more=False)


def _check_history_reaches(
    connection: sa.Connection, query: EventQuery, first: Event | None, newest_id: int
) -> None:
    """Raise `HistoryGone` if some of the events that the query asks for have been trimmed or lost."""
    cursor = query.after
    if cursor is not None and cursor != newest_id and not _is_beside_an_event(connection, cursor):
        if first and first.kind != "ledger.restored" and cursor < first.id - 1:
            why = "is past its retention"
        else:
            why = "is not in this ledger, which may be a restored one"
        raise HistoryGone(
            f"What follows event {cursor} {why}. Read the present state, and go on from {newest_id}."
        )
    began_late = first and (first.id > 1 or first.kind == "history.began")
    if first and began_late and query.since and first.at > query.since:
        raise HistoryGone(f"History reaches back to {first.at:%Y-%m-%d %H:%M:%S}Z. Give a later time.")


def read_latest(connection: sa.Connection, query: EventQuery, limit: int) -> list[Event]:
    """Return the last events that match, newest first."""
    return list(
        map(_decode, connection.scalars(_select_matching(query).order_by(events.c.id.desc()).limit(limit)))
    )


def _select_matching(query: EventQuery) -> sa.Select[Any]:
    wanted = {events.c.host: query.host, events.c.project: query.project, events.c.claim: query.claim}
    return sa.select(events.c.body).where(
        *(column == value for column, value in wanted.items() if value is not None)
    )


def _is_beside_an_event(connection: sa.Connection, cursor: int) -> bool:
    """Return whether the cursor is an event's id, or the id just before one.

    A page that ends at a time gives the id before the next event's, which may lie in a gap.
    """
    return bool(connection.scalar(sa.select(sa.exists().where(events.c.id.in_([cursor, cursor + 1])))))


def _first_event(connection: sa.Connection) -> Event | None:
    return _decode(body) if (body := connection.scalar(_FIRST_BODY)) else None


def _first_id_since(connection: sa.Connection, moment: datetime) -> int:
    """Return the id of the first event at or after `moment`, or the next id if there is none."""
    later = (
        sa.select(events.c.id).where(events.c.at >= _microseconds(moment)).order_by(events.c.at, events.c.id)
    )
    return int(connection.scalar(later.limit(1)) or last_id(connection) + 1)


def _microseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6)
