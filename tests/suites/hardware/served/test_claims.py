"""Claims on the guest's devices, through a real server and a real agent."""

import json
import shlex
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from slotwise import NoFit
from tests.suites.hardware import guest
from tests.suites.hardware.guest import PCI, driver_of, run
from tests.suites.hardware.served.bench import SECONDS

VF, NVME, CARD, TABLET, EDU = (
    {"class": name} for name in ("SRIOV_NET_VF", "CUSTOM_NVME", "PGPU", "CUSTOM_TABLET", "CUSTOM_EDU")
)
MDEV = {"class": "CUSTOM_SERIAL", "type": "mtty-2"}


@pytest.fixture
def bench(running):
    """Releasing must leave sysfs as it was found."""
    running.await_closed_disk()
    found = guest.snapshot()
    yield running
    running.release_all()
    assert guest.snapshot() == found


def test_the_doctor_finds_no_fault(bench):
    checks = json.loads(bench.user.run("doctor", "--json"))
    assert {(check["subject"], check["verdict"]) for check in checks} >= {
        ("IOMMU", "ok"),
        ("modules", "ok"),
        ("nvme", "ok"),
    }


def test_a_vm_starts_with_every_kind_of_device(bench, tmp_path):
    attachment = bench.claim(vf=VF, disk=NVME, card=CARD, tablet=TABLET, port=MDEV, cpu={"class": "VCPU"})
    assert attachment.prepared
    arguments = shlex.split(bench.user.run("attach", "job", "--format", "qemu"))
    with guest.nested_qemu(arguments) as vm:
        assert vm.pci_ids() == ["1234:1111", "1b36:0010", "4348:3253", "8086:10ca", "8086:293e"]
        assert vm.usb_products() == ["QEMU USB Tablet"]
    (domain := tmp_path / "domain.xml").write_text(
        f'<domain type="kvm"><name>job</name><memory>65536</memory>{attachment.libvirt_numa}'
        f"<os><type>hvm</type></os><devices>{attachment.libvirt}</devices></domain>"
    )
    assert (attachment.libvirt.count("<hostdev"), "<numatune>" in attachment.libvirt_numa) == (6, True)
    run("virt-xml-validate", domain, "domain")


def test_a_release_during_use_waits(bench):
    attachment = bench.claim(vf=VF, card=CARD, tablet=TABLET, port=MDEV)
    prepared = guest.snapshot()
    with guest.nested_qemu(attachment.qemu) as vm:
        bench.client.release("job")
        bench.until(
            lambda: (
                sum("is being cleaned: " in " ".join(status.reasons) for status in bench.client.devices())
                == 4
            )
        )
        with pytest.raises(NoFit, match="being cleaned"):
            bench.client.claim("next", {"needs": {"card": CARD}})
        assert {
            key: value for key, value in guest.snapshot().items() if value != "usbfs"
        }.items() <= prepared.items()
        assert (vm.events(), "hotplug" in vm.warnings(), len(vm.pci_ids())) == ([], False, 4)


@pytest.mark.parametrize("attach", ["container", "vm"])
def test_an_erased_disk_no_longer_holds_the_tenants_bytes(bench, attach):
    disk = guest.namespace_of(guest.NVME)
    if attach == "vm":  # the paused VM cannot write for itself
        run("dd", "if=/dev/urandom", f"of={disk}", "seek=9999", "count=1", "conv=fsync")
        bench.claim(disk=NVME)
    else:
        attachment = bench.claim(attach, disk=NVME)
        script = f"echo secret | /busybox dd of={disk} conv=fsync; echo $SLOTWISE_PCI_ADDRESSES"
        assert guest.container(attachment.cdi_device, "sh", "-c", script) == f"{guest.NVME}\n"
        assert disk.read_bytes().startswith(b"secret")
    bench.release_all()
    assert guest.namespace_of(guest.NVME).read_bytes() == bytes(64 << 20)
    assert not list(guest.CDI.glob("slotwise-*"))


def test_a_release_waits_for_a_container_that_has_nothing_open(bench):
    attachment = bench.claim("container", disk=NVME)
    script = "/busybox touch /started; until [ -e /stop ]; do /busybox sleep 1; done"
    with ThreadPoolExecutor() as pool, TemporaryDirectory() as rootfs:
        ended = pool.submit(guest.container_in, rootfs, attachment.cdi_device, "sh", "-c", script)
        try:
            bench.until(lambda: Path(rootfs, "started").exists() or (ended.done() and ended.result()))
            bench.client.release("job")
            bench.until(lambda: "still runs" in " ".join(bench.device(guest.NVME).reasons))
        finally:
            Path(rootfs, "stop").touch()
            ended.result()
    bench.rescan()


def test_vfs_are_made_for_a_container_and_of_a_disk(bench):
    variables = bench.claim("container", vf=VF).variables
    assert driver_of(PCI / variables["SLOTWISE_PCI_ADDRESSES"]) == "igbvf"
    assert Path("/sys/class/net", variables["SLOTWISE_INTERFACES"]).exists()
    bench.release_all()
    attachment = bench.claim(disks={"class": "CUSTOM_MULTIPATH", "count": 2})
    assert [
        driver_of(PCI / address) for address in attachment.variables["SLOTWISE_PCI_ADDRESSES"].split(",")
    ] == ["vfio-pci"] * 2


@contextmanager
def bridged(interface):
    run("ip", "link", "add", "above", "type", "bridge")
    run("ip", "link", "set", interface, "master", "above")
    try:
        with guest.addressed("above"):
            yield
    finally:
        run("ip", "link", "delete", "above")


@contextmanager
def mapped(disk):
    """As LVM holds one."""
    run("dmsetup", "create", "held", "--noudevsync", "--table", f"0 2048 linear {disk} 0")
    try:
        yield
    finally:
        run("dmsetup", "remove", "held", "--noudevsync")


@contextmanager
def swapped_to(disk):
    run("mkswap", disk)
    run("swapon", disk)
    try:
        yield
    finally:
        run("swapoff", disk)


def opened(disk):
    """As Ceph holds one."""
    return disk.open("rb")


@pytest.mark.parametrize(
    ("address", "resource_class", "use", "words"),
    [
        (guest.NVME, "CUSTOM_NVME", guest.mounted, "is mounted on"),
        (guest.NVME, "CUSTOM_NVME", swapped_to, "is swap"),
        (guest.NVME, "CUSTOM_NVME", mapped, "is part of dm-0"),
        (guest.NVME, "CUSTOM_NVME", opened, "is open in process"),
        (guest.SRIOV_NVME, "CUSTOM_MULTIPATH", guest.mounted, "is mounted on"),
        (guest.SECOND_NIC, "CUSTOM_NIC", guest.addressed, "holds an address"),
        (guest.SECOND_NIC, "CUSTOM_NIC", bridged, "carries above"),
    ],
)
def test_what_the_host_lives_on_is_not_offered(bench, address, resource_class, use, words):
    with use((guest.interface_of if address == guest.SECOND_NIC else guest.namespace_of)(address)):
        bench.rescan()
        bench.until(lambda: words in " ".join(bench.device(address).reasons))
        assert bench.device(address).offers[0].free == 0
        with pytest.raises(NoFit, match=words):
            bench.client.claim(
                "job",
                {"needs": {"it": {"class": resource_class, "count": 3 if "MULTI" in resource_class else 1}}},
            )
    bench.rescan()
    bench.until(lambda: bench.device(address).state == "free")


def test_a_disk_that_was_mounted_after_the_last_report_is_left_alone(bench):
    bench.agent.send_signal(signal.SIGSTOP)
    with guest.mounted(disk := guest.namespace_of(guest.NVME)) as folder:
        (folder / "ours").write_text("the host's own data")
        bench.client.claim("job", {"needs": {"disk": NVME}})
        bench.agent.send_signal(signal.SIGCONT)
        assert "is mounted on" in bench.until(lambda: bench.client.get_claim("job").reason)
    bench.release_all()
    bench.rescan()
    bench.until(lambda: bench.device(guest.NVME).state == "free")
    assert b"the host's own data" in disk.read_bytes()


def test_a_disk_that_is_mounted_out_of_sight_goes_to_no_container(bench):
    bench.agent.send_signal(signal.SIGSTOP)
    run("mkfs.ext4", "-qF", disk := guest.namespace_of(guest.NVME))
    script = f"mount {disk} /mnt; echo our own data > /mnt/ours; sync; echo mounted; read _; umount /mnt"
    with subprocess.Popen(
        ["unshare", "--mount", "sh", "-ec", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as service:
        assert service.stdout.readline() == b"mounted\n"
        bench.client.claim("job", {"needs": {"disk": NVME}, "attach": "container"})
        bench.agent.send_signal(signal.SIGCONT)
        bench.until(lambda: "is in use" in bench.client.get_claim("job").pending["guest"])
        bench.release_all()
        bench.rescan()
        bench.until(lambda: "is in use" in " ".join(bench.device(guest.NVME).reasons))
        service.communicate(b"\n")
    assert b"our own data" in disk.read_bytes()


def test_a_removed_device_is_missing_and_its_claim_waits_for_it(bench):
    bench.claim(it=EDU)
    with guest.hot_remove(guest.EDU):
        bench.until(lambda: bench.client.get_claim("job").state == "blocked")
        assert bench.device(guest.EDU).state == "missing"
        assert bench.client.get_claim("job").replicas[0].assignments[0].missing
    assert bench.client.wait("job", timeout=SECONDS).state == "ready"
    assert driver_of(PCI / guest.EDU) == "vfio-pci"


def test_a_removed_free_device_is_missing_until_it_returns(bench):
    with guest.hot_remove(guest.EDU):
        bench.until(lambda: bench.device(guest.EDU).state == "missing")
    bench.until(lambda: bench.device(guest.EDU).state == "free")


def test_an_unreachable_device_is_unhealthy_until_it_answers(bench):
    with guest.unreachable(guest.EDU):
        bench.rescan()
        bench.until(lambda: bench.device(guest.EDU).state == "unhealthy")
        assert "has fallen off the bus" in " ".join(bench.device(guest.EDU).reasons)
    bench.rescan()
    bench.until(lambda: bench.device(guest.EDU).state == "free")


def test_an_xid_marks_its_device_until_the_remedy(bench):
    def unhealthy_ids():
        return {device.id for device in bench.client.devices() if "unhealthy" in device.states}

    guest.log_xid(guest.EDU, 13)
    guest.log_xid(guest.DISPLAY, 79)
    guest.log_xid(guest.SECOND_NIC, 119)
    bench.until(lambda: guest.SECOND_NIC in unhealthy_ids())
    assert unhealthy_ids() == {guest.DISPLAY, guest.SECOND_NIC}
    with pytest.raises(NoFit):
        bench.client.claim("job", {"needs": {"card": CARD}})
    guest.log_to_kernel(f"slotwise: repaired {guest.DISPLAY}")
    bench.until(lambda: unhealthy_ids() == {guest.SECOND_NIC})
    for action in ("unbind", "bind"):
        Path("/sys/bus/pci/drivers/igb", action).write_text(guest.SECOND_NIC)
    bench.until(lambda: not unhealthy_ids())


def test_a_strangers_vm_is_adopted_untouched(bench):
    uuid = "8d1f0a52-7c1e-4f0b-9b53-0f6f5d3c2a10"
    (guest.MDEV_PARENTS / "mtty/mdev_supported_types/mtty-2/create").write_text(uuid)
    with guest.nested_qemu(["-device", f"vfio-pci,sysfsdev={guest.MDEVS / uuid}"]) as vm:
        (claim,) = bench.until(lambda: bench.client.adopt("guest"))
        bench.client.wait(claim.name, timeout=SECONDS)
        assert bench.client.attachment(claim.name).variables["SLOTWISE_MDEV_UUIDS"] == uuid
        assert (vm.events(), vm.pci_ids(), [folder.name for folder in guest.MDEVS.iterdir()]) == (
            [],
            ["4348:3253"],
            [uuid],
        )


@pytest.mark.slow
def test_pointed_at_an_empty_database_the_agent_erases_and_unbinds_nothing(bench):
    bench.claim("container", disk=NVME)
    bench.client.claim("vm", {"needs": {"vf": VF, "card": CARD, "port": MDEV}})
    bench.client.wait("vm", timeout=SECONDS)
    with (disk := guest.namespace_of(guest.NVME)).open("r+b", buffering=0) as file:
        file.write(b"the tenant's secret")
    prepared = guest.snapshot()
    bench.serve("empty.db")
    try:
        bench.until(
            lambda: sum(count.occupied for status in bench.client.devices() for count in status.offers) == 4
        )
        bench.start()
        bench.until(lambda: bench.client.get_host("guest").agent == "alive")
        with pytest.raises(NoFit, match="outside the ledger"):
            bench.client.claim("next", {"needs": {"disk": NVME}})
        assert (guest.snapshot(), disk.read_bytes()[:19]) == (prepared, b"the tenant's secret")
    finally:
        bench.serve("ledger.db")


@pytest.mark.slow
def test_after_a_reboot_vfs_and_mdevs_come_back_unchanged_without_a_server(bench):
    variables = bench.claim(vf=VF, port=MDEV).variables
    prepared = guest.snapshot()
    bench.stop()
    bench._server.close()
    # What a reboot does to them, and to the boot id; and the NIC's driver is late.
    (guest.MDEVS / variables["SLOTWISE_MDEV_UUIDS"] / "remove").write_text("1")
    (PCI / guest.NIC / "sriov_numvfs").write_text("0")
    (PCI / guest.NIC / "driver/unbind").write_text(guest.NIC)
    journal = bench.user.state / "agent/journal.json"
    journal.write_text(json.dumps(json.loads(journal.read_text()) | {"boot": "an earlier one"}))
    try:
        bench.start(until="create")
        Path("/sys/bus/pci/drivers_probe").write_text(guest.NIC)
        bench.until(lambda: guest.snapshot() == prepared)
    finally:
        bench.serve("ledger.db")


@pytest.mark.slow
def test_the_agent_is_killed_at_each_step_and_converges(bench):
    """Each life makes one write. So every write is followed by a death, in preparing and in cleaning."""
    found, normal = guest.snapshot(), bench.user.command
    bench.stop()
    bench.user.command = [sys.executable, "-m", "tests.suites.hardware.mortal"]
    bench.user.environment["PYTHONPATH"] = str(Path.cwd())
    try:
        with bench.user.running("agent", until="born", seconds=SECONDS) as lives:
            bench.user.command = normal
            # Each way takes a dozen lives or more, and an emulated guest may need 15 seconds for each.
            bench.claim(seconds=3 * SECONDS, vf=VF, card=CARD, port=MDEV, tablet=TABLET)
            deaths = lives.log.read_text().count("killed")
            assert driver_of(PCI / guest.AUDIO) == driver_of(PCI / "0000:41:10.0") == "vfio-pci"
            bench.release_all(3 * SECONDS)
            lives.terminate()
            lives.wait()
        assert (deaths >= 12, lives.log.read_text().count("killed") >= deaths + 8) == (True, True)
        assert guest.snapshot() == found
    finally:
        bench.user.command = normal
        print(lives.log.read_text()[-6000:])
        bench.start()
