"""What travels with a GPU, and what becomes of a card that is held while the answer changes."""

import pytest

from slotwise.hardware import drivers
from tests.support.bench import Bench, Kernel
from tests.support.memory import GPU
from tests.support.sysfs import Sysfs

GRAPHICS, AUDIO, BOARD_USB = "0000:0c:00.0", "0000:0c:00.1", "0000:0c:00.3"
GPUS = "manage: true\ndevices: [{match: {kind: gpu}}]\n"
HOST_DRIVERS = {GRAPHICS: "amdgpu", AUDIO: "snd_hda_intel", BOARD_USB: "xhci_hcd"}


def apu(root, audio_group=11, usb_group=13):
    tree = Sysfs(root)
    tree.pci(GRAPHICS, "1002:1638", "0300", driver="amdgpu", group=10)
    tree.pci(AUDIO, "1002:1637", "0403", driver="snd_hda_intel", group=audio_group)
    tree.pci(BOARD_USB, "1022:1639", "0c03", driver="xhci_hcd", group=usb_group)
    for driver in HOST_DRIVERS.values():
        tree.write(f"bus/pci/drivers/{driver}")
    return Kernel(tree)


def bound_drivers(kernel):
    return {address: (kernel.folder(address) / "driver").readlink().name for address in HOST_DRIVERS}


def test_the_boards_controller_stays_and_is_a_device_of_its_own(tmp_path):
    bench = Bench(apu(tmp_path), "manage: true\ndevices: [{match: {address: '*'}}]")
    (handle,) = bench.claim("vm", GPU)
    assert list(handle["companions"]) == [AUDIO]
    assert bound_drivers(bench.hands)[BOARD_USB] == "xhci_hcd"
    assert bench.capacity({"class": "PCI_DEVICE"}) == 1


def test_the_boards_controller_in_the_gpus_group_keeps_it_from_a_vm(tmp_path):
    bench = Bench(apu(tmp_path, usb_group=10), GPUS)
    assert (bench.capacity(GPU), bench.capacity(GPU, "container")) == (0, 1)


def test_an_excluded_companion_is_left_behind(tmp_path):
    bench = Bench(apu(tmp_path), GPUS + "exclude: [{pci_class: '0403'}]")
    (handle,) = bench.claim("vm", GPU)
    assert not handle["companions"]
    assert bound_drivers(bench.hands) == HOST_DRIVERS | {GRAPHICS: "vfio-pci"}
    assert "companion_iommu_groups" not in bench.known[GRAPHICS]
    assert bench.seen.warnings == []


def test_an_excluded_companion_in_the_gpus_group_withholds_it(tmp_path):
    bench = Bench(apu(tmp_path, audio_group=10), GPUS + "exclude: [{pci_class: '0403'}]")
    assert bench.seen.host.devices == ()


def test_a_companion_that_is_excluded_while_a_vm_has_it_comes_back_with_the_gpu(tmp_path):
    bench = Bench(apu(tmp_path), GPUS)
    bench.claim("vm", GPU)
    bench.config = Bench(bench.hands, GPUS + "exclude: [{pci_class: '0403'}]").config
    bench.look()
    assert bench.offers[None].handles[0].companions == (AUDIO,)
    bench.release("vm")
    assert bound_drivers(bench.hands) == HOST_DRIVERS
    assert bench.offers[None].handles[0].companions == ()


@pytest.mark.parametrize("usb_group", [13, 10])
def test_a_controller_that_an_earlier_release_gave_to_a_vm_is_restored(tmp_path, usb_group):
    kernel = apu(tmp_path, usb_group=usb_group)
    drivers.bind_to_vfio(kernel, BOARD_USB)
    bench = Bench(kernel, GPUS)
    bench.claim("vm", GPU)
    del bench.known[GRAPHICS]["companion_iommu_groups"]  # That release did not report it.
    bench.look()
    assert list(bench.prepare("vm")[0]["companions"]) == [AUDIO, BOARD_USB]
    bench.release("vm")
    assert bound_drivers(kernel) == HOST_DRIVERS
    assert bench.offers[None].handles[0].companions == (AUDIO,)


def test_a_companion_that_an_earlier_release_gave_to_a_vm_is_restored_though_excluded(tmp_path):
    bench = Bench(apu(tmp_path), GPUS)
    bench.claim("vm", GPU)
    bench.config = Bench(bench.hands, GPUS + "exclude: [{pci_class: '0403'}]").config
    del bench.known[GRAPHICS]["companion_iommu_groups"]
    bench.look()
    bench.release("vm")
    assert bound_drivers(bench.hands) == HOST_DRIVERS


def test_a_controller_with_a_claim_of_its_own_does_not_join_the_held_gpu(tmp_path):
    bench = Bench(apu(tmp_path), "manage: true\ndevices: [{match: {address: '*'}}]")
    bench.claim("usb", {"class": "PCI_DEVICE"})
    assert list(bench.claim("vm", GPU)[0]["companions"]) == [AUDIO]
    bench.release("vm")
    assert bound_drivers(bench.hands) == HOST_DRIVERS | {BOARD_USB: "vfio-pci"}


def test_a_display_that_an_earlier_release_gave_as_a_gpu_is_one_until_it_is_released(tmp_path):
    tree = Sysfs(tmp_path)
    display = tree.pci(GRAPHICS, "1002:515e", "0300", driver="radeon", group=10, reset="")
    tree.write("bus/pci/drivers/radeon")
    bench = Bench(Kernel(tree), "manage: true\ndevices: [{match: {address: '*'}, class: PGPU}]")
    bench.claim("vm", GPU)
    bench.config = Bench(bench.hands, GPUS).config
    bench.known[GRAPHICS] |= {"kind": "gpu"}
    bench.look()
    assert bench.offers[None].resource_class == "PGPU"
    bench.release("vm")
    assert ((display / "driver").readlink().name, bench.seen.host.devices) == ("radeon", ())


def test_a_display_keeps_the_audio_that_the_iommu_cannot_part_from_it(tmp_path):
    tree = Sysfs(tmp_path)
    tree.pci(GRAPHICS, "1234:1111", "0380", group=10)
    tree.pci(AUDIO, "8086:293e", "0403", driver="snd_hda_intel", group=10)
    bench = Bench(Kernel(tree), f"manage: true\ndevices: [{{match: {{address: '{GRAPHICS}'}}, class: PGPU}}]")
    assert list(bench.claim("vm", GPU)[0]["companions"]) == [AUDIO]
