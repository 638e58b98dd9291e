"""Builds small sysfs trees, laid out as the kernel does."""

import os


class Sysfs:
    def __init__(self, root, nodes=2):
        self.root = root
        self.write("devices/system/cpu", online=f"0-{4 * nodes - 1}")
        for node in range(nodes):
            self.write(
                f"devices/system/node/node{node}",
                cpulist=f"{4 * node}-{4 * node + 3}",
                meminfo=f"Node {node} MemTotal:       {8 * 2**20} kB",
                distance=" ".join("10" if other == node else "21" for other in range(nodes)),
            )
            self.write(f"devices/system/cpu/cpu{4 * node}/topology", physical_package_id=node)

    def write(self, folder, **files):
        path = self.root / "sys" / folder
        path.mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (path / name).write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())
        return path

    def link(self, path, target):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(os.path.relpath(self.root / "sys" / target, path.parent))

    def pci(self, address, ids, pci_class, *, under="0000:00:01.0", numa=0, driver=None, group=None, **files):
        vendor, device = ids.split(":")
        files |= {
            "vendor": f"0x{vendor}",
            "device": f"0x{device}",
            "class": f"0x{pci_class}00",
            "numa_node": numa,
        }
        path = self.write(f"devices/pci0000:00/{under}/{address}", **files)
        self.link(self.root / "sys/bus/pci/devices" / address, path)
        if driver:
            self.link(path / "driver", f"bus/pci/drivers/{driver}")
        if group is not None:
            self.link(path / "iommu_group", f"kernel/iommu_groups/{group}")
        return path

    def vfs(self, pf, count, ids, pci_class, **more):
        paths = [
            self.pci(f"{pf.name[:8]}{1 + i // 8:02x}.{i % 8}", ids, pci_class, **more) for i in range(count)
        ]
        for index, path in enumerate(paths):
            self.link(pf / f"virtfn{index}", path)
            self.link(path / "physfn", pf)
        return paths

    def mdev_type(self, parent, type_id, available, **files):
        self.write(parent / "mdev_supported_types" / type_id, available_instances=available, **files)
        if not (listed := self.root / "sys/class/mdev_bus" / parent.name).is_symlink():
            self.link(listed, parent)

    def mdev(self, parent, type_id, uuid, group=99):
        path = self.write(parent / uuid)
        self.link(path / "mdev_type", parent / "mdev_supported_types" / type_id)
        self.link(path / "iommu_group", f"kernel/iommu_groups/{group}")
        self.link(self.root / "sys/bus/mdev/devices" / uuid, path)
