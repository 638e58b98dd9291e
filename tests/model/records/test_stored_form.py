"""Records that have parts in memory are stored and exported flat, as they always were."""

import json
import sqlite3
from contextlib import closing

import msgspec
import pytest

from slotwise.model.records.consumers import Consumer, Lifetime, Preparation, QueueEntry
from slotwise.model.records.providers import Provider
from slotwise.model.records.stored_form import RecordPart, StoredForm
from slotwise.planning.fleet_export import FleetExport, build_fleet_export
from slotwise.state.fleet import Fleet
from tests.support.memory import NOW
from tests.support.paths import STORED_FORMATS


@pytest.mark.parametrize("dump", ["2.sql", "3.sql"])
@pytest.mark.parametrize(("table", "record_type"), [("providers", Provider), ("consumers", Consumer)])
def test_a_stored_record_is_written_back_as_it_was(dump, table, record_type):
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript((STORED_FORMATS / dump).read_text())
        bodies = [body for (body,) in database.execute(f"SELECT body FROM {table}")]
    form = StoredForm(record_type)
    records = [form.unflatten(msgspec.json.decode(body, type=form.flat_type)) for body in bodies]
    rewritten = [json.loads(msgspec.json.encode(form.flatten(record))) for record in records]
    assert rewritten == [json.loads(body) for body in bodies] != []


def test_the_log_keeps_its_grouping_within_a_format():
    """A server of the same format would ignore a field that had moved, and so lose it."""
    parts = [
        f"{field.name}: {' '.join(field.type.__struct_fields__)}"
        for record_type in (Provider, Consumer)
        for field in msgspec.structs.fields(record_type)
        if isinstance(field.default, RecordPart)
    ]
    assert parts == [
        "management: machine managed agent unconfirmed dedicated_to",
        "kubernetes: allocator resource_claims zone",
        "health: faults cleared_faults missing_since vanished",
        "preparation: pending deadline established placements",
        "queue: ticket by_admin kept_units chose_at sought_victims_at room",
        "lifetime: expires_at preempt_at preempted_by lapsed borrows_from until term_seconds granted_at"
        " reservation yields_at yields_to",
        "networking: addresses had_allowance",
    ], "A new field may be added here. To move one needs a new format."


def test_each_stored_field_lands_in_its_part():
    parts = {
        "preparation": Preparation(deadline=NOW, established=2),
        "queue": QueueEntry(ticket=7),
        "lifetime": Lifetime(lapsed="expired"),
    }
    claim = Consumer("u", "p", "n", "granted", NOW, None, (), (), **parts)
    form = StoredForm(Consumer)
    flat = form.flatten(claim)
    assert (flat.deadline, flat.established, flat.ticket, flat.lapsed) == (NOW, 2, 7, "expired")
    assert form.unflatten(flat) == claim


def test_a_fleet_that_was_exported_in_format_1_opens_whole():
    exported = (STORED_FORMATS / "fleet-export-1.json").read_bytes()
    fleet = Fleet()
    fleet.apply(msgspec.json.decode(exported, type=FleetExport).as_change())
    assert fleet.hosts["box"].root_provider.management.managed
    assert json.loads(msgspec.json.encode(build_fleet_export(fleet))) == json.loads(exported)
