"""The real ibnetdiscover walks a fabric that ibsim simulates, and its output is imported."""

import pytest

from tests.suites.system.isolation import run_isolated
from tests.support.fabric_files import as_ibnetdiscover, layout_of, peers_by_node, rail_cables

DISCOVER = """
ibsim -s -n fabric.net >ibsim.log 2>&1 &
until ss -Hxa | grep -q sim:ctl; do
  kill -0 $! || { cat ibsim.log; exit 1; }
  sleep 0.05
done
ibsim-run ibnetdiscover $options
"""


@pytest.mark.parametrize("options", ["", "--grouping --full"])
def test_a_rail_optimised_fat_tree(options, tmp_path):
    cables = rail_cables(pods=2, units=2, hosts=3, rails=4)
    switches, records = {near for near, _ in cables}, []
    for node, peers in peers_by_node(cables).items():
        ports = "".join(f'[{port}] "{peer}"[{far_port}]\n' for port, (peer, far_port) in enumerate(peers, 1))
        records.append(f'{"Switch" if node in switches else "Hca"} {len(peers)} "{node}"\n{ports}')
    (tmp_path / "fabric.net").write_text("\n".join(records))
    layout = layout_of(run_isolated(f"options='{options}'\n{DISCOVER}", tmp_path))
    assert layout.domains_by_host == {
        f"gpu-{pod}-{unit}-{number}": (f"spine-{pod}-0-0", f"leaf-{pod}-{unit}-0")
        for pod in range(2)
        for unit in range(2)
        for number in range(3)
    }
    assert layout == layout_of(as_ibnetdiscover(cables))
