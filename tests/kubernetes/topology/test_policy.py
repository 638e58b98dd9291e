"""The exporter's token goes only to a kubelet whose certificate it has checked."""

import ssl
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from slotwise import Unavailable
from slotwise.cli.commands.kubernetes import TopologyOptions
from slotwise.kubernetes.topology.policy import read_policy
from tests.support.authorities import authority_without_key_usage

pytestmark = pytest.mark.usefixtures("strict_tls")
CLUSTER, STRANGER = authority_without_key_usage(), authority_without_key_usage()
LONG_AGO = {"not_before": datetime(2001, 1, 1, tzinfo=UTC), "not_after": datetime(2002, 1, 1, tzinfo=UTC)}
SELF_MADE = STRANGER.issue_cert("node-1", **LONG_AGO)
SELF_MADE.cert_chain_pems.append(STRANGER.cert_pem)  # A kubelet serves its own issuer too.


def chain(certificate):
    return b"".join(part.bytes() for part in certificate.cert_chain_pems)


class Configz(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens.append(self.headers["Authorization"])
        self.send_response(200)
        self.send_header("Content-Length", len(body := b'{"topologyManagerPolicy": "restricted"}'))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def ask(tmp_path):
    """Asks a kubelet that serves this certificate. `ask.tokens` are those that it got."""
    (tmp_path / "token").write_text("secret")
    CLUSTER.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "pki").mkdir()
    (tmp_path / "pki/kubelet.crt").write_bytes(chain(SELF_MADE))

    def policy(certificate, **flags):
        (served := tmp_path / "served.pem").write_bytes(
            certificate.private_key_pem.bytes() + chain(certificate)
        )
        (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(served)
        with HTTPServer(("127.0.0.1", 0), Configz) as server:
            server.socket, server.tokens = context.wrap_socket(server.socket, server_side=True), policy.tokens
            threading.Thread(target=server.serve_forever, args=(0.01,)).start()
            uri = f"https://127.0.0.1:{server.server_port}/configz"
            options = TopologyOptions(kubelet_config_uri=uri, api_auth_token_file=tmp_path / "token", **flags)
            try:
                return read_policy(options.settings("node-1", tmp_path, tmp_path))
            finally:
                server.shutdown()

    policy.tokens = []
    return policy


@pytest.mark.parametrize("certificate", [SELF_MADE, CLUSTER.issue_cert("127.0.0.1")])
def test_the_kubelets_own_certificate_and_the_clusters_ca_are_trusted(ask, certificate):
    assert (ask(certificate), ask.tokens) == (("restricted", "container"), ["Bearer secret"])


@pytest.mark.parametrize("certificate", [STRANGER.issue_cert("127.0.0.1"), CLUSTER.issue_cert("node-2")])
def test_any_other_gets_no_token(ask, certificate):
    with pytest.raises(Unavailable, match=r"no token was sent.*--kubelet-certificate"):
        ask(certificate)
    assert not ask.tokens


def test_with_nothing_to_check_against_no_token_is_sent(ask, tmp_path):
    (tmp_path / "ca.crt").unlink()
    with pytest.raises(Unavailable, match="nothing to check it against"):
        ask(SELF_MADE, kubelet_certificate=tmp_path / "absent")
    assert not ask.tokens


def test_a_ca_that_is_given_is_the_only_one_trusted(ask, tmp_path):
    STRANGER.cert_pem.write_to_path(given := tmp_path / "given.crt")
    with pytest.raises(Unavailable, match="no token was sent"):
        ask(CLUSTER.issue_cert("127.0.0.1"), kubelet_ca_file=given)
    ask(STRANGER.issue_cert("127.0.0.1"), kubelet_ca_file=given)
    assert ask.tokens == ["Bearer secret"]
