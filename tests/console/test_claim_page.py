import html

import pytest

from tests.console.test_sessions_and_forms import session
from tests.support.memory import GPU, ask, device, host


@pytest.mark.parametrize("attach", ["vm", "container"])
def test_a_vms_claim_shows_its_whole_domain(server, client, attach):
    client.report(host("h", device("0000:3b:00.0", GPU, numa=1)))
    client.claim("job", ask(gpu=GPU) | {"attach": attach})
    with session(server) as http:
        page = http.get("claim", params={"project": "default", "name": "job"}).text
    assert "CDI spec" in page and "<domain" not in page
    if attach == "vm":
        assert client.domain("job").xml.strip() in html.unescape(page)
    else:
        assert "libvirt domain" not in page
