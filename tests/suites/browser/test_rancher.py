"""The calls of Rancher's vGPU form, through nginx with deploy/rancher.conf. Rancher itself is a stand-in."""

import shutil
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import httpx
import pytest

from tests.support.memory import ask, device, host, vgpu
from tests.support.paths import CHECKOUT
from tests.support.postgres import free_port
from tests.support.processes import eventually

API = "/k8s/clusters/c-m-lab/v1"
SESSION = "R_SESS=signed-in"
EDIT_PAGE = "/dashboard/c/_/manager/provisioning.cattle.io.cluster/fleet-default/lab?mode=edit"
SMALL, LARGE = "NVIDIA_A2-2Q", "NVIDIA_A2-16Q"
_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
  access_log off; {temporary_paths}
  upstream rancher {{ server 127.0.0.1:{rancher_port}; }}
  upstream slotwise {{ server {slotwise}; }}
  server {{
    listen 127.0.0.1:{port};
    include rancher.conf;
    location / {{ proxy_pass http://rancher; }}
  }}
}}
"""


class _Rancher(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200 if self.headers["cookie"] == SESSION else 401)
        self.end_headers()
        self.wfile.write(b"from Rancher")

    def log_message(self, *_):
        pass


@contextmanager
def rancher():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Rancher) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.fixture
def form(tmp_path, server, client):
    """The form's HTTP client. It is signed in to Rancher, and the fleet has two cards."""
    offers = vgpu("NVIDIA A2-2Q", 4), vgpu("NVIDIA A2-16Q", 1)
    client.report(host("node1", device("0000:08:00.0", *offers), device("0000:09:00.0", *offers)))
    token = client.create_token(f"rancher-{uuid4()}", "member", project="default")
    shipped = (CHECKOUT / "deploy/rancher.conf").read_text()
    (tmp_path / "rancher.conf").write_text(shipped.replace("CLUSTER_ID", "c-m-lab").replace("TOKEN", token))
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "Install Debian's nginx-light package."
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    with rancher() as rancher_port:
        (tmp_path / "nginx.conf").write_text(
            _CONFIG.format(
                temporary_paths=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
                rancher_port=rancher_port,
                slotwise=server.url.removeprefix("http://"),
                port=port,
            )
        )
        with (
            subprocess.Popen([program, "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"]) as nginx,
            httpx.Client(
                base_url=f"http://127.0.0.1:{port}", headers={"Cookie": SESSION}, trust_env=False
            ) as http,
        ):
            try:
                eventually((tmp_path / "nginx.pid").exists)  # It is written once nginx listens.
                yield http
            finally:
                nginx.kill()


def counts(form):
    listed = form.get(f"{API}/devices.harvesterhci.io.vgpudevice").json()["data"]
    link = form.get(f"{API}/harvester/cluster/local").json()["links"]["deviceCapacity"]
    capacity = form.get(link).json()
    names = (entry["spec"]["vGPUTypeName"] for entry in listed if entry["spec"]["enabled"])
    return {name: int(capacity[f"nvidia.com/{name}"]) for name in names}


def test_counts_fall_after_use_and_an_edit_is_credited(form, client):
    assert counts(form) == {SMALL: 8, LARGE: 2}
    client.claim("lab.workers", ask(g=vgpu("NVIDIA A2-2Q")) | {"replicas": 3})
    client.claim("other.workers", ask(g=vgpu("NVIDIA A2-16Q")))
    assert counts(form) == {SMALL: 1, LARGE: 0}
    form.headers["Referer"] = str(form.base_url.join(EDIT_PAGE))
    assert counts(form) == {SMALL: 4, LARGE: 1}


def test_all_else_is_left_to_rancher(form):
    for path in (
        f"{API}/harvesterhci.io.virtualmachineimages",
        f"{API}/harvester/clusters/local?link=machineTypes",
        "/k8s/clusters/c-m-other/v1/devices.harvesterhci.io.vgpudevice",
        "/slotwise/v1/claims",
    ):
        assert form.get(path).text == "from Rancher"


def test_only_ranchers_users_get_an_answer(form):
    cluster = f"{API}/harvester/cluster/local"
    link = form.get(cluster).json()["links"]["deviceCapacity"]
    del form.headers["Cookie"]
    for path in (f"{API}/devices.harvesterhci.io.vgpudevice", cluster, link):
        assert form.get(path).status_code == 401
