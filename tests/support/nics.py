"""A NIC with VFs, and a stand-in for `ip` and the drivers behind it.

It follows iproute2's `print_vfinfo`, Linux's igb for Ethernet, and mlx5 with IPoIB for InfiniBand.
"""

import json
import shutil

from slotwise.model.errors import DeviceFault
from tests.support.bench import Kernel

PF = "0000:3b:00.0"
NO_MAC, NO_GUID = "00:00:00:00:00:00", "00:00:00:00:00:00:00:00"


class Died(BaseException):
    """The agent died here. No step can catch this."""


class Nic(Kernel):
    """`vfs` is what `ip` shows. `errors` has the kernel's answer to each keyword that it refuses."""

    def __init__(self, sysfs, *, is_infiniband=False):
        super().__init__(sysfs)
        self.is_infiniband, self.errors, self.commands = is_infiniband, {}, []
        sysfs.write("bus/pci/drivers/vf-driver", bind="", unbind="")
        pf = sysfs.pci(PF, "8086:10c9", "0200", driver="pf-driver", group=1, sriov_totalvfs=2, sriov_numvfs=2)
        sysfs.write(pf / "net/pf0", type=32 if is_infiniband else 1)
        folders = sysfs.vfs(pf, 2, "8086:10ca", "0200", driver_override="", reset="")
        self.addresses = [folder.name for folder in folders]
        for index, folder in enumerate(folders):
            sysfs.link(folder / "iommu_group", f"kernel/iommu_groups/{10 + index}")
        self._shown, program = sysfs.root / "links.json", sysfs.root / "usr/sbin/ip"
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\nexec cat {self._shown}\n")
        program.chmod(0o755)
        self.boot()

    def boot(self):
        self.vfs = [self._new_vf(index) for index in range(2)]
        self.show()
        for address in self.addresses:
            if (self.folder(address) / "driver").is_symlink():
                self.unbind(address)
            self.bind(address, "vf-driver")

    def as_hands(self, notes, announce):
        self.notes, self._announce = notes, announce
        return self

    def show(self):
        self._shown.write_text(json.dumps([{"ifname": "pf0", "vfinfo_list": self.vfs}]))

    def set(self, index, keyword, value, *more):
        vf = self.vfs[index]
        if keyword == "vlan":
            options = dict(zip(more[::2], more[1::2], strict=True))
            tag = {"vlan": int(value), "qos": int(options.get("qos", 0)), "protocol": options.get("proto")}
            vf["vlan_list"] = [{key: value for key, value in tag.items() if value}]
        elif keyword == "max_tx_rate":
            vf["rate"] = {"max_tx": int(value), "min_tx": 0}
        elif keyword == "trust":
            vf["trust"] = value == "on"
        else:
            vf[{"mac": "address", "state": "link_state"}.get(keyword, keyword.replace("_", " "))] = value
        self.show()

    def driver_address(self, index=0):
        folder = self.folder(self.addresses[index])
        path = "infiniband/mlx5_1/node_guid" if self.is_infiniband else f"net/vf{index}/address"
        return (folder / path).read_text().strip()

    def bind(self, address, driver):
        """A host driver reads the VF's address as it binds."""
        super().bind(address, driver)
        index, folder = self.addresses.index(address), self.folder(address)
        if driver == "vf-driver":
            mac = self.vfs[index]["address"]
            self.sysfs.write(folder / f"net/vf{index}", address="06:00:00:00:00:01" if mac == NO_MAC else mac)
            if self.is_infiniband:
                guid = bytes.fromhex(self.vfs[index]["node guid"].replace(":", "")).hex(":", 2)
                self.sysfs.write(folder / "infiniband/mlx5_1", node_guid=guid)

    def unbind(self, address):
        super().unbind(address)
        for name in ("net", "infiniband"):
            shutil.rmtree(self.folder(address) / name, ignore_errors=True)

    def on_run(self, command, variables, seconds):
        if list(command[1:6]) != ["link", "set", "dev", "pf0", "vf"]:
            self.commands.append((command[0], dict(variables)))
        elif error := self.errors.get(command[7]):
            raise DeviceFault(f"{command[0]} exited with 2: RTNETLINK answers: {error}")
        else:
            self.set(int(command[6]), *command[7:])

    def _count(self, change):
        self.changes.append(change)
        self.lives -= 1
        if self.lives == 0:
            raise Died

    def _new_vf(self, index):
        vf = {
            "vf": index,
            "address": NO_MAC,
            "vlan_list": [{}],
            "rate": {"max_tx": 0, "min_tx": 0},
            "trust": False,
        }
        guids = {"node guid": NO_GUID, "port guid": NO_GUID, "link_state": "disable"}
        return vf | guids if self.is_infiniband else vf
