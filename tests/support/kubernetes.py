"""A real Kubernetes control plane on loopback, with kubectl and Helm."""

import base64
import json
import os
import re
import secrets
import socket
import ssl
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.authorities import authority_without_key_usage
from tests.support.paths import CHECKOUT
from tests.support.processes import eventually

PROGRAMS = Path(os.environ.get("KUBERNETES", CHECKOUT / ".venv/kubernetes")).absolute() / "bin"
CHART = CHECKOUT / "deploy/chart"
SERVICE_ADDRESS = "10.96.0.1"  # of the API server, for pods
_CONTROLLERS = (
    "resourceclaim",
    "serviceaccount",
    "garbage-collector",
    "daemonset",
    "root-ca-certificate-publisher",
)
_DRA = "/apis/resource.k8s.io/v1"
_PATHS = {
    "nodes": "/api/v1/nodes",
    "pods": "/api/v1/namespaces/default/pods",
    "claims": f"{_DRA}/namespaces/default/resourceclaims",
    "templates": f"{_DRA}/namespaces/default/resourceclaimtemplates",
    "volumes": "/api/v1/persistentvolumes",
    "slices": f"{_DRA}/resourceslices",
    "topologies": "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies",
}


def free_ports(count):
    """From below the range that the kernel hands out, since they stay unbound for a while."""
    found = set()
    while len(found) < count:
        with socket.socket() as trial:
            try:
                trial.bind(("127.0.0.1", port := 20_000 + secrets.randbelow(12_000)))
            except OSError:
                continue
            found.add(port)
    return list(found)


class ControlPlane(ExitStack):
    def __init__(self, folder, gates=""):
        super().__init__()
        self.folder, self.gates, self._processes = folder, gates, {}
        self.port, self._etcd, self._peer = free_ports(3)
        self.url, self.token = f"https://127.0.0.1:{self.port}", secrets.token_hex(16)
        self.ca = authority_without_key_usage()
        self.ca.cert_pem.write_to_path(folder / "ca.pem")
        certificate = self.ca.issue_cert(
            "127.0.0.1", "localhost", SERVICE_ADDRESS, common_name="api", organization_name="system:masters"
        )
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "tls.pem")
        formats = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(*formats, serialization.NoEncryption())
        (folder / "accounts.key").write_bytes(key)
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        self.kubeconfig = self.write_kubeconfig(folder / "kubeconfig", self.token)
        self.http = self.enter_context(self.client(self.token))

    def client(self, token):
        self.ca.configure_trust(trusted := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        headers = {"Authorization": f"Bearer {token}"}
        return httpx.Client(base_url=self.url, verify=trusted, headers=headers, trust_env=False, timeout=60)

    def write_kubeconfig(self, path, token, url=None):
        trusted = base64.b64encode(self.ca.cert_pem.bytes()).decode()
        config = {
            "current-context": "it",
            "clusters": [
                {"name": "it", "cluster": {"server": url or self.url, "certificate-authority-data": trusted}}
            ],
            "users": [{"name": "it", "user": {"token": token}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        path.write_text(json.dumps(config))
        path.chmod(0o600)
        return path

    def start(self, *more_controllers):
        etcd, peer = f"http://127.0.0.1:{self._etcd}", f"http://127.0.0.1:{self._peer}"
        self.launch(
            "etcd --data-dir=etcd --unsafe-no-fsync --log-level=warn",
            f"--listen-client-urls={etcd} --advertise-client-urls={etcd} --listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer} --initial-cluster=default={peer}",
        )
        self.start_api()
        common = f"--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false --feature-gates={self.gates}"
        controllers = ",".join(f"{name}-controller" for name in (*_CONTROLLERS, *more_controllers))
        self.launch("kube-scheduler", common)
        self.launch(
            f"kube-controller-manager --controllers={controllers} --root-ca-file=ca.pem",
            f"--flex-volume-plugin-dir=volumes --kube-api-qps=500 --kube-api-burst=500 {common}",
        )
        self._await("/api/v1/namespaces/default/serviceaccounts/default")
        return self

    def start_api(self):
        self.launch(
            f"kube-apiserver --etcd-servers=http://127.0.0.1:{self._etcd} --feature-gates={self.gates}",
            f"--bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={self.port}",
            "--tls-cert-file=tls.pem --tls-private-key-file=tls.pem --token-auth-file=tokens.csv",
            "--endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/24 --allow-privileged",
            "--authorization-mode=RBAC --disable-admission-plugins=TaintNodesByCondition",
            "--service-account-issuer=https://kubernetes.default.svc --service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key --kubelet-preferred-address-types=Hostname",
            "--kubelet-client-certificate=tls.pem --kubelet-client-key=tls.pem",
        )
        self._await("/readyz")

    def launch(self, *words):
        name, *flags = " ".join(words).split()
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                [PROGRAMS / name, *flags], cwd=self.folder, stdout=log, stderr=log
            )
        self.callback(self.kill, name)

    def kill(self, name):
        if process := self._processes.pop(name, None):
            process.kill()
            process.wait()

    def _await(self, path):
        def answers():
            for name, process in self._processes.items():
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
            try:
                return self.http.get(path).is_success
            except httpx.TransportError:
                return False

        eventually(answers, 180, 0.2)

    def run(self, program, *words, given=None, expect=0):
        environment = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)}
        done = subprocess.run(
            [PROGRAMS / program, *map(str, words)],
            env=environment,
            input=given,
            capture_output=True,
            text=True,
        )
        assert done.returncode == expect, done.stdout + done.stderr
        return done.stderr if expect else done.stdout

    def install(self, values=None, *more, expect=0):
        words = ("upgrade", "--install", "slotwise", CHART, "-n", "slotwise", "--create-namespace", "-f", "-")
        return self.run("helm", *words, *more, given=json.dumps(values or {}), expect=expect)

    def token_for(self, node):
        """The chart's service account's, as a pod on that node would have it."""
        spec = {"boundObjectRef": {"apiVersion": "v1", "kind": "Node", "name": node}}
        reply = self.http.post(
            "/api/v1/namespaces/slotwise/serviceaccounts/slotwise/token", json={"spec": spec}
        )
        return reply.raise_for_status().json()["status"]["token"]

    def path(self, kind, *below):
        return "/".join((_PATHS[kind], *below))

    def get(self, kind, name):
        reply = self.http.get(self.path(kind, name))
        return None if reply.status_code == 404 else reply.raise_for_status().json()

    def create(self, kind, name, /, **body):
        body["metadata"] = {"name": name, **body.get("metadata", {})}
        reply = self.http.post(self.path(kind), json=body)
        assert reply.is_success, reply.text
        return reply.json()

    def set_status(self, kind, name, **status):
        headers = {"Content-Type": "application/merge-patch+json"}
        reply = self.http.patch(self.path(kind, name, "status"), json={"status": status}, headers=headers)
        assert reply.is_success, reply.text

    def delete(self, kind, name, **options):
        self.http.delete(self.path(kind, name), params=options).raise_for_status()

    def is_ready(self, kind, name):
        conditions = (self.get(kind, name) or {}).get("status", {}).get("conditions", ())
        return any((condition["type"], condition["status"]) == ("Ready", "True") for condition in conditions)

    def slices(self, node):
        reply = self.http.get(self.path("slices"), params={"fieldSelector": f"spec.nodeName={node}"})
        return reply.raise_for_status().json()["items"]

    def units(self, node):
        """By name, the attributes of a node's devices. None until all its slices are of one generation."""
        specs = [resource_slice["spec"] for resource_slice in self.slices(node)]
        newest = max((spec["pool"]["generation"] for spec in specs), default=0)
        if any(
            (spec["pool"]["generation"], spec["pool"]["resourceSliceCount"]) != (newest, len(specs))
            for spec in specs
        ):
            return None
        return {
            device["name"]: {name: next(iter(value.values())) for name, value in device["attributes"].items()}
            for spec in specs
            for device in spec.get("devices", ())
        }

    def zones(self, node):
        """By zone and resource: its capacity, allocatable and available."""
        return {
            (zone["name"], resource["name"]): tuple(
                int(resource[key]) for key in ("capacity", "allocatable", "available")
            )
            for zone in (self.get("topologies", node) or {"zones": ()})["zones"]
            for resource in zone.get("resources", ())
        }


def request(name, of, where=None, count=1):
    selectors = [{"cel": {"expression": f"device.attributes['slotwise.local'].{where}"}}] if where else []
    return {
        "name": name,
        "exactly": {"deviceClassName": f"{of}.slotwise.local", "count": count, "selectors": selectors},
    }


def probe(process, path):
    port = re.search(r"port=(\d+)", process.log.read_text())[1]
    return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False, timeout=30)
