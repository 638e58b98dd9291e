"""SEED, OPERATIONS and FAULTS choose the run."""

import os

import msgspec
import pytest

from tests.faults import faults
from tests.faults.checker import violations
from tests.faults.cluster import Cluster, answer
from tests.faults.databases import Pair, Sqlite
from tests.faults.run import figures, run

SETTINGS = {
    name: int(os.environ.get(name.upper(), default))
    for name, default in (("seed", 1), ("operations", 3000), ("faults", 0))
}


@pytest.mark.parametrize(
    ("database", "weights"),
    [(Pair, faults.ON_POSTGRESQL), (Sqlite, faults.ON_SQLITE)],
    ids=["postgresql", "sqlite"],
)
def test_no_fault_makes_the_ledger_wrong(stack, tmp_path, database, weights):
    cluster = Cluster(stack, tmp_path, database(stack, tmp_path))
    history, strikes = run(cluster, weights, **SETTINGS)
    (tmp_path / "history.json").write_bytes(msgspec.json.encode(history))
    print(figures(history, strikes))

    assert violations(history)[:10] == [], f"the history and the logs are in {tmp_path}"
    assert [answer(server.client.verify).faults for server in cluster.servers] == [()] * database.servers
    assert {use.what for use in history.uses} == {"prepare", "start", "stop", "clean"}
    assert {call.answer for call in history.calls} == {"created", "ok", "absent", "refused", "unknown"}
    for own in (*cluster.servers, *cluster.agents.values()):
        assert own.process.poll() is None and "Traceback" not in own.log.read_text(), own.log
