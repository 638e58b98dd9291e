"""What the doctor says of libvirt, QEMU and the hook. Scripts print the versions as the real programs do."""

import os
import shutil

import pytest

from slotwise.agent.config import read_config
from slotwise.agent.libvirt.checks import check_virtualization
from slotwise.agent.survey import survey_machine
from slotwise.formats.fields import Field
from tests.support.paths import CHECKOUT
from tests.support.sysfs import Sysfs

NIC, GPU = "0000:10:00.0", "0000:20:00.0"


def install(root, path, printed=""):
    (program := root / path).parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"#!/bin/sh\necho '{printed}'\n")
    program.chmod(0o755)


def install_libvirt(root, version):
    install(root, "usr/sbin/libvirtd", f"/usr/sbin/libvirtd (libvirt) {version}")


def checks(root, *rules, manage=True):
    config = read_config(Field({"manage": manage, "devices": list(rules)}, "agent.yaml"))
    return {check.subject: check for check in check_virtualization(root, survey_machine(root, config))}


@pytest.fixture
def tree(tmp_path):
    return Sysfs(tmp_path)


def test_a_host_without_them_hears_nothing(tree):
    assert checks(tree.root) == {}


@pytest.mark.parametrize(
    ("libvirt", "qemu", "verdict"),
    [
        ("8.6.0", "4.2.1", "warning"),
        ("8.7.0", "5.0.0", "ok"),
        ("10.0.0", "10.0.2", "ok"),
        ("", "", "warning"),
    ],
)
def test_versions_are_compared_with_the_least(tree, libvirt, qemu, verdict):
    install_libvirt(tree.root, libvirt)
    install(tree.root, "usr/libexec/qemu-kvm", f"QEMU emulator version {qemu} (qemu-kvm-9.1.0-15.el9)")
    found = checks(tree.root)
    assert (found["libvirt"].verdict, found["QEMU"].verdict) == (verdict, verdict)


def test_an_old_libvirt_is_no_good_for_variant_drivers(tree):
    modalias = "pci:v000015B3d0000101Dsv000015B3sd00000016bc02sc00i00"
    files = {"sriov_totalvfs": 8, "sriov_numvfs": 0, "sriov_vf_device": "101e", "modalias": modalias}
    tree.pci(NIC, "15b3:101d", "0200", driver="mlx5_core", group=1, **files)
    tree.pci(GPU, "10de:2342", "0302", driver="nvgrace_gpu_vfio_pci", group=2)
    (modules := tree.root / "lib/modules" / os.uname().release).mkdir(parents=True)
    (modules / "modules.alias").write_text("alias vfio_pci:v000015B3d0000101Esv*sd*bc*sc*i* mlx5_vfio_pci\n")
    rules = ({"match": {"address": NIC}, "offer": "vfs", "vfs": 2}, {"match": {"address": GPU}})

    install_libvirt(tree.root, "9.6.0")
    found = checks(tree.root, *rules)
    assert ("mlx5_vfio_pci" in found[NIC].finding, "nvgrace_gpu_vfio_pci" in found[GPU].finding) == (
        True,
        True,
    )
    assert NIC not in checks(tree.root, *rules, manage=False)
    assert NIC not in checks(tree.root, {"match": {"address": NIC}, "offer": "whole"})
    install_libvirt(tree.root, "9.7.0")
    assert not {NIC, GPU} & checks(tree.root, *rules).keys()


def test_each_step_of_installing_the_hook_is_asked_for(tree):
    def remedy():
        return checks(tree.root)["libvirt hook"].remedy

    install_libvirt(tree.root, "9.0.0")
    install(tree.root, "etc/libvirt/hooks/qemu", "another hook")
    assert "install -D" in remedy()
    (hook := tree.root / "etc/libvirt/hooks/qemu.d/slotwise").parent.mkdir()
    shutil.copyfile(CHECKOUT / "deploy/libvirt-hook", hook)
    assert "install -D" in remedy()
    hook.chmod(0o755)
    assert "ln -s" in remedy()
    install(tree.root, "usr/local/bin/slotwise")
    install(tree.root, "run/libvirtd.pid")
    assert remedy() is None
    os.utime(tree.root / "run/libvirtd.pid", (0, 0))
    assert "restart libvirtd" in remedy()
