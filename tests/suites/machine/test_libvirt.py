"""libvirt's own QEMU driver defines our domains. It runs inside virsh, unprivileged, and starts nothing."""

import re
import shlex
import subprocess

import pytest

from slotwise.agent.libvirt.domains import name_devices, read_claimed_devices
from slotwise.attach.attachments import attachment
from tests.suites.machine.guest import ROOT
from tests.support.domains import CLAIM_UUID, DUMPED_DOMAIN, Holdings, random_holdings

LIBRARIES = ROOT / "usr/lib/x86_64-linux-gnu"
SEEDS = range(20)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libvirt")
    words = [
        ROOT / "usr/bin/qemu-system-x86_64",
        "-L",
        ROOT / "usr/share/qemu",
        "-L",
        ROOT / "usr/share/seabios",
    ]
    (folder / "qemu").write_text(
        f'#!/bin/sh\nLD_LIBRARY_PATH={shlex.quote(str(LIBRARIES))} exec {shlex.join(map(str, words))} "$@"\n'
    )
    (folder / "qemu").chmod(0o755)
    return folder


def define_and_dump(folder, domains):
    """Return each domain as libvirt keeps it, with the addresses and the controllers that it has added."""
    commands = []
    for number, domain in enumerate(domains):
        (folder / f"{number}.xml").write_text(domain)
        commands += [f"define --validate {number}.xml", "dumpxml --inactive own", "undefine --keep-nvram own"]
    environment = {
        "PATH": "/usr/bin",
        "HOME": str(folder),
        "LD_LIBRARY_PATH": str(LIBRARIES),
        "LIBVIRT_DRIVER_DIR": str(LIBRARIES / "libvirt/connection-driver"),
    }
    virsh = ["virsh", "-c", f"qemu:///embed?root={folder}/root", "; ".join(commands)]
    done = subprocess.run(
        ["unshare", "--map-user=nobody", *virsh], cwd=folder, env=environment, capture_output=True, text=True
    )
    dumps = re.findall(r"^<domain .*?^</domain>\n", done.stdout, re.MULTILINE | re.DOTALL)
    assert len(dumps) == len(domains), done.stderr
    return dumps


def own_domain(folder):
    return DUMPED_DOMAIN.replace("'kvm'", "'qemu'").replace("/usr/bin/qemu-system-x86_64", f"{folder}/qemu")


def test_libvirt_keeps_the_alias_by_which_each_device_of_a_fragment_names_its_replica(folder):
    holdings = Holdings().gpu(0, functions=2).nic(1).mdev(0).usb()
    fragment = attachment(holdings.claim(replica=3), None, lambda _: holdings.host()).libvirt
    (dump,) = define_and_dump(folder, [own_domain(folder).replace("</devices>", f"{fragment}</devices>")])
    devices = name_devices(unit.handle for unit in holdings.assignments)
    assert (read_claimed_devices(dump.encode()), len(devices)) == ({(CLAIM_UUID, 3): devices}, 5)


@pytest.mark.parametrize("is_dumped", [True, False], ids=["dumped", "bare"])
def test_libvirt_defines_a_merged_domain_and_merging_into_its_dump_changes_nothing(folder, is_dumped):
    own = own_domain(folder)
    if not is_dumped:
        own = re.sub(r"<controller [^>]*[^/]>.*?</controller>|<address [^>]*>", "", own, flags=re.DOTALL)
    replicas = [random_holdings(seed) for seed in SEEDS]
    dumps = define_and_dump(folder, [replica.domain(own).xml for replica in replicas])
    for replica, dump in zip(replicas, dumps, strict=True):
        assert replica.domain(dump).xml == dump

    # Each domain then goes to the next claim.
    replicas.append(replicas.pop(0))
    define_and_dump(folder, [replica.domain(dump).xml for replica, dump in zip(replicas, dumps, strict=True)])
