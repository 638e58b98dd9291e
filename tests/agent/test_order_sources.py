"""How an agent sends a report that has not changed."""

from contextlib import closing

from slotwise.agent import order_sources
from slotwise.client.agent_client import AgentClient
from slotwise.model.orders import Orders
from tests.support.memory import GPU, as_host, ask, gpus, host


def test_a_repeat_is_only_confirmed_unless_someone_has_replaced_it(server, client, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(order_sources, "_REPEAT_REPORT_SECONDS", -1)
    own, stored = as_host(host("h", *gpus(2))), []
    with closing(AgentClient(server.url, server.token)) as link:
        source, report = order_sources.LedgerSource(link), link.report
        monkeypatch.setattr(link, "report", lambda document: stored.append(document) or report(document))
        for _ in range(3):
            source.report_round(own, Orders(), [])
        assert stored == [own]
        client.report(host("h", *gpus(1)))
        source.report_round(own, Orders(), [])
    assert stored == [own, own] and client.capacity(ask(g=GPU)).fits == 2
