"""The hook's command and script, called in the order in which libvirt's source calls them."""

import io
import os
import re
import socket
import subprocess
from unittest.mock import patch

import pytest

from slotwise.cli.main import run
from tests.support.libvirt_domains import domain_xml, own_domain_xml, pci_source
from tests.support.memory import GPU, ask, device, host, pcpu, with_cores
from tests.support.paths import CHECKOUT

ADDRESSES = ("0000:3b:00.0", "0000:af:00.0")
HERE = ask(g=GPU) | {"hosts": {"where": {"host": "here"}}}
ALIASED = own_domain_xml("<hostdev><alias name='ua-slotwise-claim-0-replica-0-pci'/></hostdev>")


class Libvirt:
    """Calls the hook on the host `here`, whose files are under `root`."""

    def __init__(self, root, capsys):
        self.root, self._capsys = root, capsys

    def call(self, operation, xml, reason="-"):
        """Return the hook's complaint, or "" if it succeeds."""
        with patch.dict(os.environ, clear=True), patch("sys.stdin", io.TextIOWrapper(io.BytesIO(xml))):
            status = run(["libvirt-hook", operation, reason, "--root", str(self.root), "--wait", "0"])
        printed = self._capsys.readouterr()
        assert (bool(status), printed.out) == (bool(printed.err), "")
        return printed.err

    def start(self, xml):
        if complaint := self.call("prepare", xml) or self.call("started", xml):
            assert not self.call("release", xml, "failed")
        return complaint

    def configure(self, url, token):
        (folder := self.root / "etc/slotwise").mkdir(parents=True, exist_ok=True)
        (folder / "named.yaml").write_text("name: here\n")
        (folder / "agent.env").write_text(
            f"SLOTWISE_URL={url}\nSLOTWISE_CONFIG={folder}/named.yaml\nXDG_STATE_HOME={self.root}\n"
        )
        (agent_folder := self.root / "slotwise/agent").mkdir(parents=True, exist_ok=True)
        (agent_folder / "token").write_text(token)

    def log(self, *lines):
        (folder := self.root / "var/log/libvirt/qemu").mkdir(parents=True, exist_ok=True)
        (log := folder / "vm.log").write_text("".join(f"2030-01-01 00:00:00.000+0000: {x}\n" for x in lines))
        return log


@pytest.fixture
def libvirt(server, client, tmp_path, capsys):
    for name in ("here", "there"):
        client.report(host(name, *(device(address, GPU) for address in ADDRESSES)))
    libvirt = Libvirt(tmp_path, capsys)
    libvirt.configure(server.url, client.create_token("here", "agent", host="here"))
    yield libvirt
    client.revoke_token("here")


def domain_of(claim, replica=None, name="vm", release="on-shutdown"):
    replica = replica or claim.replicas[0]
    devices = pci_source(replica.assignments[0].device)
    return domain_xml(name, claim.uuid, replica=replica.id, release=release, devices=devices)


def held(client):
    return [replica.id for claim in client.claims() for replica in claim.replicas]


def test_only_an_end_for_good_releases_and_only_if_the_domain_asks(client, libvirt):
    claim = client.claim("job", HERE)
    asking, silent = domain_of(claim), domain_of(claim, release="never")
    ends = [(asking, reason) for reason in ("saved", "migrated", "crashed", "from snapshot", "daemon")]
    for xml, reason in [*ends, (silent, "shutdown")]:
        assert not libvirt.call("prepare", xml) + libvirt.call("release", xml, reason)
        assert held(client) == [0]
    assert not libvirt.start(asking) + libvirt.call("release", asking, "shutdown")
    assert held(client) == []


def test_no_domain_starts_on_cores_that_were_released_under_a_running_one(client, libvirt):
    def claim_the_core(name):
        claim = client.claim(name, ask(cpu=pcpu(2)))
        return domain_xml(name, claim.uuid, more="<vcpu cpuset='0-1'>2</vcpu>")

    client.report(with_cores(host("here"), [2]))
    assert not libvirt.start(first := claim_the_core("first"))
    client.release("first")
    assert "Domain 'first' runs on the claim's CPU 0" in libvirt.start(second := claim_the_core("second"))
    assert "CPU 0" in libvirt.start(second)  # The failed start has left the first domain's locks alone.
    assert not libvirt.call("release", first, "shutdown") + libvirt.start(second)


def test_an_old_libvirt_gives_its_reason_in_the_log(client, libvirt):
    xml = domain_of(client.claim("job", HERE))
    started, shut_down = "starting up libvirt version: 9.0.0", "shutting down, reason=shutdown"
    for lines, is_from_this_run, complaint in [
        ([shut_down, started, "shutting down, reason=saved"], True, ""),
        ([shut_down, started], True, "does not say why"),
        ([shut_down], False, "does not say why"),
    ]:
        assert not libvirt.call("prepare", xml)
        log = libvirt.log(*lines)
        if not is_from_this_run:
            os.utime(log, (0, 0))
        printed = libvirt.call("release", xml)
        assert (complaint in printed, bool(printed), held(client)) == (True, bool(complaint), [0])
    assert not libvirt.call("prepare", xml)
    libvirt.log(started, "shutting down, reason=destroyed", "Domain id=1 is tainted")
    assert (libvirt.call("release", xml), held(client)) == ("", [])


def test_a_later_claim_of_the_same_name_is_neither_used_nor_released(client, libvirt):
    xml = domain_of(client.claim("job", HERE))
    assert not libvirt.start(xml)
    client.release("job")
    client.claim("job", HERE)
    assert (libvirt.call("release", xml, "shutdown"), held(client)) == ("", [0])
    assert "claim 'job' is not here" in libvirt.start(xml)


def test_a_claim_that_is_released_while_qemu_starts_ends_the_domain(client, libvirt):
    xml = domain_of(client.claim("job", HERE))
    assert not libvirt.call("prepare", xml)
    client.release("job")
    assert "is not here" in libvirt.call("started", xml)


def test_a_domain_with_another_claims_device_does_not_start(client, libvirt):
    claim, other = client.claim("job", HERE), client.claim("other", HERE)
    device_id = other.replicas[0].assignments[0].device
    assert f"has {device_id} without the claim" in libvirt.start(domain_of(claim, other.replicas[0]))


def test_a_domain_with_another_claims_mdev_does_not_start_though_the_host_reports_no_handles(client, libvirt):
    vgpu = {"class": "VGPU", "type": "small"}
    client.report(host("here", device(ADDRESSES[0], vgpu | {"count": 4})))
    claim, other = (client.claim(name, ask(g=vgpu)) for name in ("job", "other"))
    own, theirs = (client.attachment(name).libvirt for name in ("job", "other"))
    mdev_uuid = other.replicas[0].assignments[0].handle.uuid
    assert f"has mdev {mdev_uuid} without" in libvirt.start(
        domain_xml("vm", claim.uuid, devices=own + theirs)
    )
    assert not libvirt.start(domain_xml("vm", claim.uuid, devices=own))


@pytest.mark.parametrize("operation", ["prepare", "reconnect"])
def test_a_second_domain_on_one_replica_neither_starts_nor_releases_it(client, libvirt, operation):
    claim = client.claim("job", HERE)
    first, second = domain_of(claim, release="never"), domain_of(claim, name="copy")
    assert not libvirt.call(operation, first)
    assert "Domain 'vm' runs on claim 'job'" in libvirt.start(second)
    assert not libvirt.call("reconnect", second) + libvirt.call("release", second, "destroyed")
    assert not libvirt.call("release", first, "shutdown") + libvirt.start(second)


def test_each_replica_goes_with_its_own_domain_and_the_claim_with_the_last(client, libvirt):
    claim = client.claim("job", HERE | {"replicas": 2})
    domains = [domain_of(claim, replica, f"vm-{replica.id}") for replica in claim.replicas]
    assert not any(map(libvirt.start, domains))
    assert (libvirt.call("release", domains[0], "shutdown"), held(client)) == ("", [1])
    assert (libvirt.call("release", domains[1], "destroyed"), list(client.claims())) == ("", [])


def test_a_domain_follows_its_claim_through_a_move(client, libvirt):
    claim = client.claim("job", ask(g=GPU) | {"hosts": {"where": {"host": "there"}}})
    assert "is not here" in libvirt.start(domain_of(claim))
    xml = domain_of(claim, client.move("job", to=["here"]).destinations[0])
    assert not libvirt.start(xml)
    assert "is moving" in libvirt.call("release", xml, "shutdown")
    client.confirm_move("job")
    assert not libvirt.start(xml) + libvirt.call("release", xml, "shutdown")
    assert held(client) == []


def test_a_fragment_starts_only_while_its_very_claim_holds_it(client, libvirt):
    claim = client.claim("job", HERE)
    xml = own_domain_xml(client.attachment("job").libvirt)
    assert not libvirt.start(xml) + libvirt.call("release", xml, "shutdown") + libvirt.call("prepare", xml)
    client.release("job")
    refusal = f"has {claim.replicas[0].assignments[0].device} from a claim that is not here"
    assert refusal in libvirt.call("started", xml)
    assert client.claim("job", HERE).replicas == claim.replicas
    assert refusal in libvirt.call("prepare", xml)
    assert not libvirt.start(own_domain_xml(client.attachment("job").libvirt))


def test_a_domain_may_mix_fragments_of_several_claims_and_each_is_checked(client, libvirt):
    for name in ("job", "other"):
        client.claim(name, HERE)
    xml = own_domain_xml(*(client.attachment(name).libvirt for name in ("job", "other")))
    assert not libvirt.start(xml)
    client.release("other")
    assert "is not here" in libvirt.start(xml)


def test_domains_may_share_out_a_replica_but_not_start_on_its_missing_device(client, libvirt):
    client.claim("job", HERE | ask(g=GPU | {"count": 2}))
    hostdevs = re.findall("<hostdev.*?</hostdev>", client.attachment("job").libvirt, re.DOTALL)
    first, second = (own_domain_xml(hostdev, name=f"vm-{i}") for i, hostdev in enumerate(sorted(hostdevs)))
    assert not libvirt.start(first) + libvirt.start(second)
    client.report(host("here", device(ADDRESSES[0], GPU)))
    assert not libvirt.start(first)
    assert f"holds {ADDRESSES[1]}, which this host no longer reports" in libvirt.start(second)


def test_a_fragment_does_not_start_on_another_replicas_device(client, libvirt):
    claim = client.claim("job", HERE | {"replicas": 2})
    fragment = client.attachment("job", replica=1).libvirt
    assert not libvirt.start(own_domain_xml(fragment))
    refusal = f"Replica 0 of claim 'job' does not hold {claim.replicas[1].assignments[0].device}"
    assert refusal in libvirt.start(own_domain_xml(fragment.replace("replica-1", "replica-0")))


def test_a_fragment_starts_only_on_the_host_of_its_replica(client, libvirt):
    client.claim("job", ask(g=GPU) | {"hosts": {"where": {"host": "there"}}})
    assert "is not here" in libvirt.start(own_domain_xml(client.attachment("job").libvirt))
    destination = client.move("job", to=["here"]).destinations[0]
    xml = own_domain_xml(client.attachment("job", replica=destination.id).libvirt)
    assert not libvirt.start(xml)
    client.confirm_move("job")
    assert not libvirt.start(xml)


def test_a_fragment_of_a_placement_allocation_starts_until_that_is_deleted(api, client, libvirt):
    assert api.allocate("vm", {api.uuid(f"here_dev_{ADDRESSES[0]}"): {"PGPU": 1}}) == 204
    client.project = "p"
    (claim,) = client.claims()
    xml = own_domain_xml(client.attachment(claim.name).libvirt)
    assert not libvirt.start(xml)
    client.release(claim.name)
    assert "is not here" in libvirt.start(xml)


def test_a_merge_ties_the_fragments_of_an_ended_claim_to_the_new_one(client, libvirt):
    client.claim("job", HERE | ask(g=GPU | {"count": 2}))
    stale = own_domain_xml(client.attachment("job").libvirt)
    client.release("job")
    client.claim("job", HERE)
    assert not libvirt.start(client.domain("job", into=stale.decode()).xml.encode())


def test_without_a_server_nothing_starts_but_what_runs_goes_on(client, libvirt, monkeypatch):
    monkeypatch.setattr("slotwise.client.transport._TRIES_PER_SERVER", 1)
    xml = domain_of(client.claim("job", HERE))
    pieced = own_domain_xml(client.attachment("job").libvirt)
    with socket.socket() as closed:  # It is bound, but does not listen.
        closed.bind(("127.0.0.1", 0))
        libvirt.configure(f"127.0.0.1:{closed.getsockname()[1]}", "any")
        assert "No answer" in libvirt.start(xml)
        assert not libvirt.call("reconnect", xml)
        assert "'job' of project 'default' may still be held" in libvirt.call("release", xml, "shutdown")
        assert "No answer" in libvirt.start(pieced)
        assert not libvirt.call("reconnect", pieced)
        assert not libvirt.start(own_domain_xml(pci_source(ADDRESSES[0]), name="other"))


@pytest.mark.parametrize(
    ("operation", "xml", "is_passed_on", "status"),
    [
        *((operation, domain_xml("a 'vm'", "u"), True, 1) for operation in ("prepare", "started", "release")),
        ("reconnect", domain_xml("vm", "u"), True, 0),
        ("migrate", domain_xml("vm", "u"), False, 0),
        ("prepare", b"<domain/>", False, 0),
        *((operation, ALIASED, True, 1) for operation in ("prepare", "started")),
        *((operation, ALIASED, False, 0) for operation in ("reconnect", "release")),
    ],
    ids=lambda value: str(value)[:12],
)
def test_with_a_broken_slotwise_the_script_stops_only_new_domains_that_name_a_claim(
    tmp_path, operation, xml, is_passed_on, status
):
    (broken := tmp_path / "slotwise").write_text('#!/bin/sh\nprintf "%s|" "$@" >&2; cat >&2; exit 1\n')
    broken.chmod(0o755)
    done = subprocess.run(
        [CHECKOUT / "deploy/libvirt-hook", "vm", operation, "end", "from snapshot"],
        input=xml,
        env={"PATH": f"{tmp_path}:{os.defpath}"},
        capture_output=True,
    )
    passed_on = f"libvirt-hook|{operation}|from snapshot|".encode() + xml + b"\n" if is_passed_on else b""
    assert (done.returncode, done.stdout, done.stderr) == (status, b"", passed_on)
