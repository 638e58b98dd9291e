"""A report that is taken for a repeat is one that would have changed nothing."""

from collections import Counter

from slotwise.ledger import hosts
from slotwise.server.report_digests import ReportDigests
from tests.support.memory import as_host, gpus, host
from tests.views.histories import History
from tests.views.server import serving


def test_in_random_histories_a_repeat_would_change_nothing(monkeypatch):
    is_repeat, outcomes = ReportDigests.is_repeat, Counter()

    def checked(digests, fleet, name, digest):
        outcomes[answer := is_repeat(digests, fleet, name, digest)] += 1
        if answer and repeated:
            for forget_absent in (False, True):
                assert not hosts.report(fleet, as_host(repeated), forget_absent=forget_absent)
        return answer

    monkeypatch.setattr(ReportDigests, "is_repeat", checked)
    for seed in range(2):
        with serving() as server:
            repeated = None
            for facts in History(server, seed).looks(12, steps=5):
                for repeated in facts.reports.values():
                    server.send("PUT", f"/v1/hosts/{repeated['name']}", repeated)
                repeated = None
    assert min(outcomes[True], outcomes[False]) > 20


def test_a_repeat_is_not_parsed_and_shows_the_host_as_it_is_now(monkeypatch):
    with serving() as server:
        server.send("PUT", "/v1/hosts/h", document := host("h", *gpus(2)))
        server.send("PUT", "/v1/claims/c", {"needs": {"gpu": {"class": "PGPU"}}})
        monkeypatch.setattr("slotwise.api.hosts.read_host", None)
        assert server.send("PUT", "/v1/hosts/h", document) == (200, server.get("/v1/hosts/h"))


def test_the_same_report_brings_back_a_host_that_was_removed_or_reported_otherwise():
    with serving() as server:
        first = server.send("PUT", "/v1/hosts/h", document := host("h", *gpus(2)))
        server.send("DELETE", "/v1/hosts/h")
        assert server.send("PUT", "/v1/hosts/h", document) == first
        server.send("PUT", "/v1/hosts/h", host("h", *gpus(1)))
        assert server.send("PUT", "/v1/hosts/h", document) == (200, first[1])
