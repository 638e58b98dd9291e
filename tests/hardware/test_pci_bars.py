from slotwise.agent.kinds.pci.cards import find_cards
from slotwise.hardware.machine import read_machine
from tests.support.sysfs import Sysfs

MEMORY, MEMORY_64, PORTS = 0x40200, 0x14220C, 0x40101


def resource_file(bars_by_line):
    spans = (bars_by_line.get(line) for line in range(13))
    rows = ((2**44, 2**44 + span[0] - 1, span[1]) if span else (0, 0, 0) for span in spans)
    return "\n".join(" ".join(f"{number:#018x}" for number in row) for row in rows)


def test_a_card_reports_its_memory_bars_with_its_companions_and_those_of_one_vf(tmp_path):
    tree = Sysfs(tmp_path)
    gpu_bars = {0: (2**24, MEMORY), 1: (2**37, MEMORY_64), 5: (128, PORTS), 6: (2**19, MEMORY)}
    vf_spans = {7: (32 * 2**18, MEMORY), 8: (32 * 2**32, MEMORY_64)}
    resource = resource_file(gpu_bars | vf_spans)
    tree.pci("0000:12:00.0", "10de:2330", "0302", driver="vfio-pci", resource=resource, sriov_totalvfs=31)
    tree.pci("0000:12:00.1", "10de:10f8", "0403", resource=resource_file({0: (2**14, MEMORY)}))
    tree.pci("0000:13:00.0", "10de:2330", "0302", resource="0x1 nonsense")
    gpu, unreadable = find_cards(read_machine(tmp_path))
    assert (gpu.attributes["bar_sizes"], gpu.attributes["vf_bar_sizes"]) == ("16M,128G,16K", "256K,4G")
    assert "bar_sizes" not in unreadable.attributes
