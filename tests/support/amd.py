"""A made-up host of AMD Instinct MI300X GPUs, laid out as amdgpu and KFD do it."""

import shutil

from tests.support.bench import Kernel
from tests.support.sysfs import Sysfs

HIVE_ID = 0x5A17C0DE00C0FFEE
_PARTITION_COUNTS = {"SPX": 1, "DPX": 2, "QPX": 4, "CPX": 8}
_BUSES = (0x05, 0x26, 0x46, 0x65, 0x85, 0xA6, 0xC6, 0xE5)
_FIRST_RENDER_MINOR = 128


class Mi300xKernel(Kernel):
    """Has a GPU for each compute mode given. amdgpu starts a GPU in SPX whenever it binds to it."""

    def __init__(self, root, *modes):
        super().__init__(Sysfs(root))
        self.sysfs.write("bus/pci/drivers/amdgpu")
        self.sysfs.write("class/kfd/kfd/topology/nodes/0", properties="simd_count 0\ndrm_render_minor 0")
        self.addresses = [f"0000:{bus:02x}:00.0" for bus in _BUSES[: len(modes)]]
        for index, (address, mode) in enumerate(zip(self.addresses, modes, strict=True)):
            self.sysfs.pci(address, "1002:74a1", "1200", numa=index // 4, group=20 + index, reset="")
            for partition in range(1, 8):
                folder = f"devices/platform/amdgpu_xcp_{7 * index + partition - 1}"
                self._add_drm_nodes(folder, 8 * index + partition)
            self.bind(address, "amdgpu")
            self.set_mode(address, mode)

    def bind(self, address, driver):
        super().bind(address, driver)
        if driver == "amdgpu":
            folder = self.sysfs.write(
                self.folder(address), current_memory_partition="NPS1", run_cleaner_shader=""
            )
            self._add_drm_nodes(folder, 8 * self.addresses.index(address))
            self.sysfs.write(folder / "fw_version", mec_fw_version="0x000000a3")
            self.sysfs.write(folder / "xgmi_hive_info", xgmi_hive_id=HIVE_ID)
            self.sysfs.write(folder / "ras", umc_err_count="ue: 0\nce: 0")
            self.set_mode(address, "SPX")

    def unbind(self, address):
        super().unbind(address)
        for name in ("drm", "xgmi_hive_info", "ras"):
            shutil.rmtree(self.folder(address) / name, ignore_errors=True)
        for path in self.folder(address).glob("current_*_partition"):
            path.unlink()
        self._write_kfd_nodes(address, count=0)

    def on_write(self, path, text):
        if path.name == "current_compute_partition":
            self.set_mode(path.parent.name, text)
        else:
            super().on_write(path, text)

    def set_mode(self, address, mode):
        self.sysfs.write(self.folder(address), current_compute_partition=mode)
        self._write_kfd_nodes(address, _PARTITION_COUNTS[mode])

    def _add_drm_nodes(self, folder, number):
        for name in (f"card{number}", f"renderD{_FIRST_RENDER_MINOR + number}"):
            self.sysfs.write(f"{folder}/drm/{name}")

    def _write_kfd_nodes(self, address, count):
        index = self.addresses.index(address)
        for partition in range(8):
            folder = self.root / f"sys/class/kfd/kfd/topology/nodes/{2 + 8 * index + partition}"
            shutil.rmtree(folder, ignore_errors=True)
            if partition < count:
                properties = {
                    "location_id": _BUSES[index] << 8 | partition,
                    "domain": 0,
                    "drm_render_minor": _FIRST_RENDER_MINOR + 8 * index + partition,
                    "hive_id": HIVE_ID,
                    "unique_id": 0xA0 + index,
                }
                lines = (f"{name} {value}" for name, value in properties.items())
                self.sysfs.write(folder, properties="\n".join(lines))
