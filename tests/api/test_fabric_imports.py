import pytest

from slotwise import BadInput, Changed, Refused
from slotwise.model import limits
from tests.support.memory import host

TABLE = "host,spine,leaf\na,s1,l1\nb,s1,\nelsewhere,s2,l9\n"


def attributes(client):
    return {status.name: status.attributes for status in client.hosts()}


def test_a_diff_changes_nothing_and_an_import_makes_just_its_changes(client):
    for name in "abc":
        client.report(host(name, attributes={"spine": "reported"}))
        client.label_host(name, attributes={"leaf": "old", "zone": "z"})
    before, diff = attributes(client), client.diff_fabric(TABLE)
    assert (attributes(client), client.fabric().levels) == (before, ())
    assert (diff.unknown_names, diff.unlisted_hosts) == (("elsewhere",), ("c",))
    assert [(change.host, *map(change.describe, diff.levels)) for change in diff.changes] == [
        ("a", "reported -> s1", "old -> l1"),
        ("b", "reported -> s1", "old -> none"),
    ]
    assert diff.domains == {"spine": 1, "leaf": 2}
    assert client.import_fabric(TABLE, digest=diff.digest).levels == ("spine", "leaf")
    client.report(host("a", attributes={"spine": "reported again"}))
    assert attributes(client) == {
        "a": {"spine": "s1", "leaf": "l1", "zone": "z"},
        "b": {"spine": "s1", "zone": "z"},
        "c": before["c"],
    }
    assert not client.diff_fabric(TABLE).has_changes


def test_a_refused_import_changes_nothing(client):
    for name in "ab":
        client.report(host(name))
    digest = client.diff_fabric(TABLE).digest
    client.label_host("a", attributes={"leaf": "by hand"})
    client.label_host("b", attributes={f"label{number}": "x" for number in range(limits.LIST_LENGTH)})
    before = attributes(client)
    with pytest.raises(Changed):
        client.import_fabric(TABLE, digest=digest)
    with pytest.raises(BadInput, match="at most 256 labels"):
        client.import_fabric(TABLE)
    with pytest.raises(Refused, match="none of the fleet's hosts"):
        client.import_fabric("host,leaf\nelsewhere,l1")
    assert (attributes(client), client.fabric().levels) == (before, ())


def test_short_and_full_names_match_only_where_that_is_certain(client):
    for name in ("a.east", "b", "C", "d.east", "d.west", "e.east", "f", "g"):
        client.report(host(name))
    names = ("a", "b.east", "c", "d", "e.west", "f", "f.east", "g.east", "g.west")
    diff = client.diff_fabric("host,leaf\n" + "".join(f"{name},{name}\n" for name in names))
    assert diff.inexact_names == {"a": "a.east", "b.east": "b", "c": "C"}
    assert diff.ambiguous_names == {
        "d": ("d.east", "d.west"),
        "f.east": ("f",),
        "g.east": ("g",),
        "g.west": ("g",),
    }
    assert (diff.unknown_names, diff.unlisted_hosts) == (("e.west",), ("e.east",))
    assert {change.host: change.labels["leaf"] for change in diff.changes} == {
        "a.east": "a",
        "b": "b.east",
        "C": "c",
        "f": "f",
    }
