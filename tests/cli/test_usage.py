import csv
import json
import re
from uuid import uuid4

import pytest

from slotwise import Client, Forbidden, NotFound
from tests.support.memory import GPU, ask, gpus, host


@pytest.fixture
def project(client):
    """A project of its own, since usage stays when the shared server is emptied."""
    client.report(host("h", *gpus(4, product="=H100")))
    return f"p{uuid4().hex}"


def test_labels_are_given_changed_and_summed(slotwise, project):
    def run(line, expect=0):
        return slotwise(f"{line} --project {project}", expect)

    assert "Labels: cost=007, team=a" in run("claim job PGPU=2 --label team=a --label cost=007")
    assert "Labels of job: team=b\n" in run("relabel job team=b cost-")
    assert "team=b" in run("events --claim job")
    assert "is not a label" in run("relabel job team", 2)
    assert "given twice" in run("claim other PGPU --label a=1 --label a=2", 2)
    assert "would have over 16" in run("relabel job " + " ".join(f"k{n}=v" for n in range(16)), 2)
    run("release job")
    rows = list(csv.DictReader(run("usage --from -1h --by label:cost,model --format csv").splitlines()))
    assert [(row["label:cost"], row["class"], row["model"]) for row in rows] == [
        ("", "PGPU", "'=H100"),
        ("'007", "PGPU", "'=H100"),
    ]
    (total,) = json.loads(run("usage --from -1h --json"))["rows"]
    assert total["unit_seconds"] == pytest.approx(sum(float(row["unit_seconds"]) for row in rows))
    _, header, *lines = run("usage --from -1h --by claim --every 1d").splitlines()
    assert header.split() == ["FROM", "PROJECT", "CLAIM", "UUID", "CLASS", "UNIT-HOURS"] and len(lines) == 1
    assert re.match(r"From \d{4}-\d\d-01 00:00:00", run("usage"))
    assert "Nothing was held" in run("usage --from -2d --to -1d")


def test_labels_join_those_of_a_profile(client, project):
    client.set_profile(project, ask(g=GPU) | {"labels": {"tier": "gold", "team": "none"}})
    claim = client.claim("job", {"profile": project, "labels": {"team": "a"}})
    client.remove_profile(project)
    assert claim.labels == {"team": "a", "tier": "gold"}


def test_a_member_has_only_its_own_project(server, client, project):
    client.claim("job", ask(g=GPU))
    secret = client.create_token(project, "member", project=project)
    with Client(server.url, token=secret) as member:
        with pytest.raises(NotFound):
            member.relabel("job", {"team": "a"})
        member.claim("job", ask(g=GPU))
        member.relabel("job", {"team": "a"})
        assert {row.project for row in member.usage().rows} == {project}
    assert {project, "default"} <= {row.project for row in client.usage().rows}
    with Client(server.url, token=secret, project="default") as member, pytest.raises(Forbidden):
        member.usage()
    client.revoke_token(project)
