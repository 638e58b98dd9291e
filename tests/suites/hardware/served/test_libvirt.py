"""A real libvirtd runs a whole domain through the hook, by the commands of the tutorial.

The tests follow one domain in order, since an emulated guest takes long to start one. Its vCPUs stay
paused: the emulator that may run this guest aborts once a nested one takes interrupts.
"""

import json
import os
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import pytest

from slotwise.model.id_ranges import parse_ranges
from tests.docs.blocks import PARSED, TUTORIAL
from tests.docs.running import run_slotwise
from tests.suites.hardware import guest
from tests.suites.hardware.guest import PCI, run
from tests.suites.hardware.served import libvirt_host
from tests.suites.hardware.served.bench import CONFIG
from tests.suites.hardware.served.libvirt_host import qmp
from tests.support.paths import CHECKOUT
from tests.support.transcripts import steps_of

# The guest has no GPU, so its config and its claim are not the tutorial's.
MAC, VLAN = "02:00:00:00:17:01", 117
VF = f"SRIOV_NET_VF=1,network.mac={MAC},network.vlan={VLAN}"
CLAIM = f"slotwise claim vm-1 {VF} CUSTOM_NVME=1 PCPU=4 CUSTOM_HUGEPAGES_2M=128 --wait"
DEDICATED_CPUS, SHARED_CPUS = [2, 3, 6, 7], [0, 4]
STEPS = [
    step for block in PARSED if block.page == TUTORIAL and block.language == "sh" for step in steps_of(block)
]


def type_command(command):
    """Slotwise runs in this process, because an emulated guest takes seconds to start Python."""
    program, *words = shlex.split(command, comments=True)
    if program != "slotwise":
        return run(program, *words)
    status, printed = run_slotwise(words)
    assert status == 0, printed
    return printed


def follow(first_words, more_words=""):
    """Type the one command of the tutorial that starts with these words."""
    (command,) = (step.command for step in STEPS if step.command.startswith(first_words))
    return type_command(f"{command} {more_words}")


def refusal_of(*virsh_words):
    done = subprocess.run(["virsh", *virsh_words], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout
    return done.stderr


def vf_settings():
    (link,) = json.loads(run("ip", "-json", "link", "show", guest.interface_of(guest.NIC)))
    return [(vf["address"], [tag.get("vlan") for tag in vf["vlan_list"]]) for vf in link["vfinfo_list"]]


class HostState(NamedTuple):
    sysfs: dict
    vf_settings: list
    free_hugepages: list


def host_state():
    return HostState(guest.snapshot(), vf_settings(), libvirt_host.free_hugepages())


class VmHost:
    """The machine of the tutorial's step 8. The hook has an agent's token, and no other."""

    def __init__(self, bench, stack):
        user, self.bench, self.client = bench.user, bench, bench.client
        stack.enter_context(libvirt_host.online(DEDICATED_CPUS))
        stack.enter_context(libvirt_host.hugepages_on_each_node(80))
        # The VFs are there first. The agent would destroy its own, and with them what it had left on them.
        stack.enter_context(libvirt_host.setting([PCI / guest.NIC / "sriov_numvfs"], 3))
        config = user.home / "agent.yaml"
        stack.enter_context(libvirt_host.setting([config], f"{CONFIG}dedicated: 2-3,6-7\n"))
        bench.rescan()

        token = self.client.create_token("guest", "agent", host="guest")
        (settings := Path("/etc/slotwise")).mkdir(exist_ok=True)
        (settings / "agent.env").write_text(
            f"SLOTWISE_URL={user.url}\nSLOTWISE_TOKEN={token}\nSLOTWISE_CONFIG={config}\n"
        )
        (link := Path("/usr/local/bin/slotwise")).unlink(missing_ok=True)
        link.symlink_to(CHECKOUT / ".venv/bin/slotwise")
        follow("install -D")
        self.libvirtd = stack.enter_context(closing(libvirt_host.Libvirtd(user.home / "libvirtd.log")))
        # A VF that a failed test has left in use could not be removed.
        stack.callback(subprocess.run, ["virsh", "destroy", "vm-1"], capture_output=True)

        shell = stack.enter_context(pytest.MonkeyPatch.context())
        for name in ("XDG_STATE_HOME", "SLOTWISE_CONFIG"):
            shell.setenv(name, user.environment[name])
        shell.chdir(user.home)
        bench.until(lambda: all(node.cores for node in self.client.get_host("guest").numa))
        bench.await_closed_disk()
        self.found = host_state()


@pytest.fixture(scope="module")
def started_host(running):
    with ExitStack() as stack:
        yield VmHost(running, stack)


@pytest.fixture
def host(started_host):
    yield started_host
    print(started_host.libvirtd.log.read_text()[-3000:], started_host.bench.agent.log.read_text()[-3000:])


def qemu_pid():
    return int(Path("/run/libvirt/qemu/vm-1.pid").read_text())


def allowed_cpus(thread_id):
    status = Path(f"/proc/{thread_id}/status").read_text()
    return parse_ranges(re.search(r"Cpus_allowed_list:\s*(\S+)", status)[1])


def test_the_doctor_finds_libvirt_qemu_and_the_hook(host):
    report = follow("slotwise doctor")
    for pattern in (r"libvirt: is version 9\.", r"QEMU: is version \d", "libvirt hook: is /etc"):
        assert re.search(f"^ok +{pattern}", report, re.MULTILINE), report


def test_the_tutorials_commands_start_a_domain(host):
    type_command(CLAIM)
    run("truncate", "-s", "1M", "/var/lib/libvirt/images/vm-1.raw")
    for first_words in ("slotwise attach vm-1", "virsh define", "virsh attach-disk"):
        follow(first_words)
    follow("virsh start", "--paused")
    assert follow("virsh domstate").strip() == "paused"
    assert vf_settings() == [(MAC, [VLAN]), *host.found.vf_settings[1:]]


def test_each_vcpu_has_a_thread_of_its_node_and_qemu_has_none_of_them(host):
    vcpus = qmp("vm-1", "query-cpus-fast")
    pins = [(vcpu["props"]["node-id"], allowed_cpus(vcpu["thread-id"])) for vcpu in vcpus]
    assert pins == [(0, [2]), (0, [3]), (1, [6]), (1, [7])]
    assert [vcpu["props"]["thread-id"] for vcpu in vcpus] == [0, 1, 0, 1]
    assert allowed_cpus(qemu_pid()) == SHARED_CPUS


def test_each_cell_is_on_hugepages_of_its_node(host):
    backends = sorted(qmp("vm-1", "query-memdev"), key=lambda backend: backend["id"])
    assert [(backend["size"] >> 20, backend["policy"], backend["host-nodes"]) for backend in backends] == [
        (128, "bind", [0]),
        (128, "bind", [1]),
    ]
    mappings = Path(f"/proc/{qemu_pid()}/numa_maps").read_text()
    assert sorted(re.findall(r" huge .*?(N\d=\d+) kernelpagesize_kB=2048", mappings)) == ["N0=64", "N1=64"]
    assert libvirt_host.free_hugepages() == [16, 16]


def test_each_device_is_under_the_expander_bus_of_its_node(host):
    def read(device_id, name):
        return qmp("vm-1", "qom-get", path=f"/machine/peripheral/{device_id}", property=name)

    def bridges_above(device_id):
        """Return their types, and then the NUMA node of the last. A bus has the id of its bridge."""
        if types[device_id] == "pxb-pcie":
            return [read(device_id, "numa_node")]
        bridge_id = Path(read(device_id, "parent_bus")).name
        return [types[bridge_id], *bridges_above(bridge_id)]

    entries = qmp("vm-1", "qom-list", path="/machine/peripheral")
    types = {entry["name"]: entry["type"].removeprefix("child<").removesuffix(">") for entry in entries}
    hostdev_ids = [device_id for device_id in types if types[device_id] == "vfio-pci"]
    assert {read(device_id, "host"): bridges_above(device_id) for device_id in hostdev_ids} == {
        (PCI / guest.NIC / "virtfn0").resolve().name: ["pcie-root-port", "pxb-pcie", 0],
        guest.NVME: ["xio3130-downstream", "x3130-upstream", "pcie-root-port", "pxb-pcie", 1],
    }


def test_the_domain_and_its_claim_outlast_libvirtd_and_a_copy_that_is_refused(host):
    pid = qemu_pid()
    host.libvirtd.restart()
    copy = re.sub("<uuid>.*</uuid>", "", Path("vm-1.xml").read_text()).replace("<name>vm-1<", "<name>copy<")
    Path("copy.xml").write_text(copy)
    assert "Domain 'vm-1' runs on claim 'vm-1'" in refusal_of("create", "copy.xml")
    assert (run("virsh", "domstate", "vm-1").strip(), qemu_pid()) == ("paused", pid)
    assert host.client.get_claim("vm-1").state == "ready"


def test_after_shutdown_the_claim_is_gone_and_all_is_as_it_was_found(host):
    os.kill(qemu_pid(), signal.SIGTERM)  # QEMU then reports a shutdown, as when its guest powers off.
    host.bench.until(lambda: not list(host.client.claims()))
    host.bench.until(lambda: all("cleaning" not in device.states for device in host.client.devices()))
    assert run("virsh", "domstate", "vm-1", "--reason").strip() == "shut off (shutdown)"
    assert host_state() == host.found


def test_the_stale_domain_does_not_start_on_the_next_claim_of_its_name(host):
    type_command("slotwise claim vm-1 PCPU=4")
    assert "The domain's claim 'vm-1' is not here" in refusal_of("start", "vm-1")
    assert [claim.name for claim in host.client.claims()] == ["vm-1"]
    host.bench.release_all()
