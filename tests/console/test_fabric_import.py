import re

from tests.console.test_sessions_and_forms import send, session
from tests.support.memory import host


def test_only_the_diff_that_was_shown_is_applied(server, client):
    client.report(host("h"))
    form = {"text": "host,leaf\r\nh,<b>\r\nother,l2", "levels": "rack"}
    with session(server) as admin:
        page = send(admin, "fabric/import", form).text
        assert "none -&gt; &lt;b&gt;" in page and "<b>" not in page and "not in the fleet: 1" in page
        digest = {"digest": re.search(r'name="digest" value="(\w+)"', page)[1]}
        assert send(admin, "fabric/import", form | digest | {"levels": "row"}).status_code == 412
        assert client.fabric().levels == ()
        assert send(admin, "fabric/import", form | digest).status_code == 303
        refusal = send(admin, "fabric/import", {"text": "SwitchName=a Nodes=n[1"})
        assert "the file:1" in refusal.text and "Nodes=n[1</textarea>" in refusal.text
    assert (client.fabric().levels, client.get_host("h").attributes) == (("rack",), {"rack": "<b>"})
