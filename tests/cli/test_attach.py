"""What `attach` prints and merges, and what it and `exec` do about a unit that has gone."""

import errno
import io
import json
import re

import pytest

from slotwise import Client
from tests.support.domains import DUMPED_DOMAIN
from tests.support.memory import GPU, device, host

ADDRESS = "0000:3b:00.0"

PRINTED_ADDRESS = re.compile("0x3b|0000:3b")  # A bare "3b" may be part of a uuid.


@pytest.mark.parametrize("flags", ["--format libvirt", "--format qemu", "--format cdi", "--json"])
def test_a_missing_unit_is_not_printed(slotwise, client, flags):
    client.report(host("h", device("card", GPU | {"handles": {0: {"address": ADDRESS}}})))
    slotwise("claim job PGPU=1")
    assert PRINTED_ADDRESS.search(slotwise(f"attach job {flags}"))
    client.report(host("h"))
    printed = slotwise(f"attach job {flags}", expect=1)
    assert "card is missing" in printed and not PRINTED_ADDRESS.search(printed)


def test_a_missing_unit_is_why_there_is_no_cdi_device(slotwise, client):
    client.report(host("h", device(ADDRESS, GPU)))
    slotwise("claim job PGPU=1 --attach container")
    client.report(host("h"))
    assert "is missing" in slotwise("attach job --format cdi-device", expect=1)


def test_exec_runs_nothing_without_its_device(slotwise, client, monkeypatch, tmp_path):
    def unplug_and_wait(waiter, name, wait=Client.wait):
        client.report(host("h"))
        return wait(waiter, name)

    client.report(host("h", device(ADDRESS, GPU)))
    monkeypatch.setattr(Client, "wait", unplug_and_wait)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (tmp_path / "agent.yaml").write_text("name: h")
    assert "nothing was run" in slotwise("exec PGPU=1 --config agent.yaml -- touch ran", expect=1)
    assert not (tmp_path / "ran").exists() and not list(client.claims())


@pytest.fixture
def own(slotwise, client, tmp_path):
    """The operator's domain, and a claim to merge into it."""
    node = {
        "id": 0,
        "cores": [[2, 6], [3, 7]],
        "resources": {"MEMORY_MB": 4096},
        "attributes": {"cpuset": "0-1"},
    }
    client.report(
        {"name": "h", "numa": [node], "devices": [device(ADDRESS, GPU, numa=0, bar_sizes="16M,64G")]}
    )
    slotwise("claim job PGPU=1 PCPU=2 MEMORY_MB=1024")
    (path := tmp_path / "own.xml").write_text(DUMPED_DOMAIN)
    return path


def test_every_format_tells_of_the_claimed_cores(slotwise, own):
    assert "<vcpupin vcpu='1' cpuset='6'/>" in slotwise("attach job --format domain")
    assert "string=262144" in slotwise("attach job --format qemu-machine")  # This follows from its BARs.
    assert "taskset -c 0-2,6" in slotwise("attach job --format qemu-machine")
    assert "taskset -c 2,6" in slotwise("attach job --format qemu")
    assert "--format libvirt-numa has the claim's CPUs" in slotwise("attach job")
    assert slotwise("attach job --format cpuset").startswith("2,6\n")
    assert json.loads(slotwise("attach job --format qemu-machine --json"))["vcpu_pins"] == ["2", "6"]


def test_into_edits_the_file_behind_a_link_once_and_keeps_its_mode(slotwise, own):
    own.chmod(0o640)
    own.with_name("link.xml").symlink_to(own)
    assert "Merged into link.xml" in slotwise("attach job --into link.xml --release-on-shutdown")
    merged, status = own.read_text(), own.stat()
    assert "own.qcow2" in merged and "release='on-shutdown'" in merged and status.st_mode & 0o777 == 0o640
    assert "is up to date" in slotwise("attach job --format domain --into own.xml")
    assert (own.read_text(), own.stat().st_ino) == (merged, status.st_ino)


def test_into_filters_standard_input(slotwise, own, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(DUMPED_DOMAIN.encode("utf-16"))))
    printed = slotwise("attach job --into -")
    slotwise("attach job --into own.xml")
    assert printed.startswith(own.read_text())


def test_a_merge_that_fails_leaves_the_file_as_it_was(slotwise, client, own, monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert "Use --format domain" in slotwise("attach job --into own.xml --format qemu", expect=2)
    assert "cannot be read" in slotwise("attach job --into absent.xml", expect=2)
    monkeypatch.setattr("os.fsync", fail)
    assert "No space left on device. It is unchanged" in slotwise("attach job --into own.xml", expect=2)
    client.report(host("h"))
    assert "is missing" in slotwise("attach job --into own.xml", expect=1)
    assert own.read_text() == DUMPED_DOMAIN and list(own.parent.iterdir()) == [own]
