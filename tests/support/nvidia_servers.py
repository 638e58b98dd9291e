"""Made-up trees of NVIDIA's servers. Each function adds one to a `Driver`, and returns its GPUs."""

CLUSTER_UUID = "5f0c3a52-91d4-4be7-8a36-0d7c21e9b4f8"
NVSWITCHES = [f"0000:{bus:02x}:00.0" for bus in range(0x07, 0x0B)]
ALL_LINKS = ["switch"] * 18
MODULE_IDS = (2, 4, 1, 3, 7, 5, 6, 8)  # These are in the order of the PCI bus, which a board does not follow.


def add_hgx_h100(driver):
    """Eight GPUs and four NVSwitches as Fabric Manager's guide lists them, and an adapter beside each GPU."""
    buses = (0x1B, 0x43, 0x52, 0x61, 0x9D, 0xC3, 0xD1, 0xDF)
    gpus = [f"0000:{bus:02x}:00.0" for bus in buses]
    for index, bus in enumerate(buses):
        numa, switch = index // 4, f"0000:00:{index + 2:02x}.0/0000:{bus - 5:02x}:00.0"
        gpu_port, nic_port = (f"{switch}/0000:{bus - 4:02x}:{slot:02x}.0" for slot in (0, 1))
        _add_bridges(driver.sysfs, numa, switch.partition("/")[0], switch, gpu_port, nic_port)
        position = {"under": gpu_port, "numa": numa}
        fabric = {"uuid": "0" * 32, "clique": 0}
        _add_gpu(driver, gpus[index], gpus, "10de:2330", "NVIDIA H100 80GB HBM3", position, fabric)
        driver.update(gpus[index], module_id=MODULE_IDS[index])
        nic = f"0000:{bus - 3:02x}:00.0"
        driver.sysfs.pci(
            nic, "15b3:1021", "0207", under=nic_port, numa=numa, driver="mlx5_core", group=20 + index
        )
    for index, address in enumerate(NVSWITCHES):
        files = {"reset": "", "driver_override": "(null)"}
        driver.sysfs.pci(address, "10de:22a3", "0680", driver="nvidia-nvswitch", group=30 + index, **files)
    return gpus


def add_gb200_tray(driver):
    """Two Grace CPUs with two GPUs each, in PCI domains of their own. The NVSwitches are in other trays."""
    gpus = [f"{domain:04x}:01:00.0" for domain in (0x08, 0x09, 0x18, 0x19)]
    for index, address in enumerate(gpus):
        root_port = f"../pci{address[:4]}:00/{address[:4]}:00:00.0"
        _add_bridges(driver.sysfs, index // 2, root_port)
        position = {"under": root_port, "numa": index // 2}
        _add_gpu(
            driver, address, gpus, "10de:2941", "NVIDIA GB200", position, {"uuid": CLUSTER_UUID, "clique": 4}
        )
        # Each GPU's memory is a NUMA node without CPUs.
        node = 2 + index
        meminfo = f"Node {node} MemTotal:       {184 * 2**20} kB"
        driver.sysfs.write(f"devices/system/node/node{node}", cpulist="", meminfo=meminfo)
    return gpus


def _add_gpu(driver, address, all_gpus, ids, model, position, fabric):
    peers = [peer for peer in all_gpus if peer != address]
    driver.add(address, 0, ids, position, model=model, peers=peers, links=ALL_LINKS, fabric=fabric)


def _add_bridges(sysfs, numa, *paths):
    for path in paths:
        parent, _, address = path.rpartition("/")
        sysfs.pci(address, "1000:c030", "0604", under=parent, numa=numa, driver="pcieport")
