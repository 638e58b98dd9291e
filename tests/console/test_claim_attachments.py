"""What a claim's page gives for attaching it."""

from tests.console.test_sessions_and_forms import session
from tests.support.memory import GPU, ask, device, host


def test_the_page_says_why_it_has_no_cdi_spec_for_an_nvidia_gpu(server, client):
    handle = {"address": "0000:3b:00.0", "device_nodes": ["/dev/nvidia0", "/dev/nvidiactl"]}
    client.report(host("box", device("gpu", GPU | {"handles": {0: handle}})))
    client.claim("job", ask(gpu=GPU) | {"attach": "container"})
    with session(server) as http:
        page = http.get("claim", params={"project": "default", "name": "job"}).text
    assert "only box can list its NVIDIA libraries" in page and "cdiVersion" not in page
