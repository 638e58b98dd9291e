from datetime import UTC, datetime, timedelta
from operator import attrgetter
from uuid import uuid4

from slotwise import Client, Usage, UsageRow
from slotwise.console.usage_plot import interval_seconds, plot_usage
from tests.console.test_fabric_page import words
from tests.console.test_sessions_and_forms import fields_of, send, session
from tests.support.memory import GPU, ask, gpus, host


def test_bars_are_the_units_held_on_average():
    start, middle, end = (datetime(2030, 1, 1, hour, tzinfo=UTC) for hour in (0, 3, 4))
    rows = [UsageRow(start, middle, "PGPU", 3 * 3600, 3, name) for name in "abcdefg"]
    rows.append(UsageRow(middle, end, "PGPU", 14 * 3600, 14, "g"))
    plot = plot_usage(Usage(start, end, ("project",), tuple(rows)), attrgetter("project"))
    assert (plot.series, plot.peak) == (["g", "a", "b", "c", "d", "2 more"], 14)
    first, last = plot.bars
    assert [part.units for part in first.parts] == [1, 1, 1, 1, 1, 2] and round(first.parts[-1].top) == 50
    assert (first.left, first.width, last.left, last.width, last.parts) == (0, 75, 75, 25, [(0, 14, 0, 100)])
    assert [interval_seconds(timedelta(days)) for days in (1, 31, 1001)] == [3600, 86400, 11 * 86400]


def test_a_member_labels_a_claim_and_sees_only_its_own_usage(server, client):
    client.report(host("h", *gpus(4)))
    client.claim("others", ask(g=GPU))
    secret = client.create_token(project := f"p{uuid4().hex}", "member", project=project)
    with Client(server.url, token=secret) as member, session(server, secret) as http:
        assert "No usage" in words(http.get("usage"))
        member.claim("job", ask(g=GPU))
        fields = fields_of(http.get("claim?name=job")) | {"name": "job", "do": "relabel"}
        assert "is not a label" in send(http, "claim", fields | {"label": "team"}).text
        send(http, "claim", fields | {"label": "team=<b>x"})
        assert "team=&lt;b&gt;x" in http.get("claim?name=job").text
        page, file = (http.get(f"{path}?by=claim,label:team&from=-1h") for path in ("usage", "usage.csv"))
        assert "PGPU held" in page.text and f"{project} · &lt;b&gt;x" in page.text and "<b>x" not in page.text
        assert '"job"' in file.text and '"<b>x"' in file.text and "others" not in page.text + file.text
        assert [http.get(f"{path}?project=default").status_code for path in ("usage", "usage.csv")] == [
            403
        ] * 2
        assert "is no time" in words(http.get("usage?from=soon"))
    client.revoke_token(project)
