"""Whom the client of the API server trusts, and what it does when it is throttled or cannot sign in."""

import json
import ssl
import threading
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trustme

from slotwise import Unavailable
from slotwise.kubernetes import api_client
from slotwise.kubernetes.api_types import KubernetesNode
from tests.support.authorities import authority_without_key_usage

pytestmark = pytest.mark.usefixtures("strict_tls")
CLUSTER = authority_without_key_usage()
CERTIFICATE = CLUSTER.issue_cert("127.0.0.1")
LONG_AGO = {"not_before": datetime(2001, 1, 1, tzinfo=UTC), "not_after": datetime(2002, 1, 1, tzinfo=UTC)}


class Clock:
    now = 1000

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


class Nodes(BaseHTTPRequestHandler):
    """Answers 429 once for each of the server's `pauses`, and then has every node."""

    def do_GET(self):
        self.server.asked_at.append(api_client.time.now)
        self.send_response(429 if self.server.pauses else 200)
        if self.server.pauses and (pause := self.server.pauses.pop(0)):
            self.send_header("Retry-After", pause)
        self.send_header("Content-Length", len(body := b'{"metadata": {"name": "n"}}'))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def connect(tmp_path, monkeypatch):
    """Starts a server, and returns a call that asks it for a node. `connect.asked_at` has the times."""
    monkeypatch.setattr(api_client, "time", Clock())
    CLUSTER.cert_pem.write_to_path(tmp_path / "ca.crt")

    def start(certificate=CERTIFICATE, pauses=(), user=None):
        certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Nodes))
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.pauses, server.asked_at = list(pauses), start.asked_at
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        cluster = {"server": f"https://127.0.0.1:{server.server_port}", "certificate-authority": "ca.crt"}
        config = {
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user or {"token": "secret"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        client = stack.enter_context(closing(api_client.ApiServerClient(tmp_path / "kubeconfig")))
        return lambda: client.get(KubernetesNode, "n").metadata.name

    start.asked_at = []
    with ExitStack() as stack:
        yield start


def test_a_ca_without_key_usage_is_trusted(connect):
    assert connect()() == "n"


@pytest.mark.parametrize(
    "certificate",
    [
        trustme.CA().issue_cert("127.0.0.1"),
        authority_without_key_usage().issue_cert("127.0.0.1"),
        CLUSTER.issue_cert("another.example.net"),
        CLUSTER.issue_cert("127.0.0.1", **LONG_AGO),
    ],
)
def test_a_certificate_of_another_issuer_name_or_time_is_refused(connect, certificate):
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        connect(certificate)()
    assert not connect.asked_at


def test_a_throttled_call_is_sent_again_when_the_server_has_said(connect):
    assert connect(pauses=["3", None, "soon", "0"])() == "n"
    assert connect.asked_at == [1000, 1003, 1004, 1005, 1006]


@pytest.mark.parametrize(("pause", "seconds"), [("30", 30), ("86400", 60)])
def test_a_long_pause_fails_the_calls_within_it_without_sending_them(connect, pause, seconds):
    ask = connect(pauses=[pause])
    for _ in range(2):
        with pytest.raises(Unavailable, match="too many requests"):
            ask()
    api_client.time.sleep(seconds - 1)
    assert (ask(), connect.asked_at) == ("n", [1000, 1000 + seconds])


def test_a_call_that_is_always_throttled_ends(connect):
    with pytest.raises(Unavailable, match="too many requests"):
        connect(pauses=["4"] * 100)()
    assert connect.asked_at == [1000, 1004, 1008]


@pytest.mark.parametrize("command", [["false"], ["/no/such/plugin"], ["echo", "no JSON"], ["echo", "{}"]])
def test_a_credential_plugin_that_fails_is_named_as_the_cause(connect, command):
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1beta1",
        "command": command[0],
        "args": command[1:],
    }
    with pytest.raises(Unavailable, match="cannot sign in"):
        connect(user={"exec": plugin})()
