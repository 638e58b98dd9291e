"""Open MPI and MPICH put each rank where a claim's hostfile says."""

import re

import pytest

from tests.suites.system.isolation import run_isolated
from tests.support.fabric_files import gpu_host
from tests.support.memory import GPU, ask


@pytest.fixture
def hosts_by_process(client, tmp_path):
    """Write a claim's files, and return the host that each of its processes should have."""
    for name, count in (("node9", 2), ("node10", 6), ("node2", 4)):
        client.report(gpu_host(name, count))
    claim = client.claim("job", ask(g=GPU | {"count": 2}) | {"replicas": 6, "spares": 1})
    for name in ("hostfile", "machinefile"):
        (tmp_path / name).write_text(client.launch_file("job", name).text)
    return [replica.host for replica in claim.replicas if replica.rank is not None for _ in range(2)]


def test_open_mpi(hosts_by_process, tmp_path):
    # In place of ssh, this starts each host's daemon here, and tells it which host it stands for.
    (tmp_path / "shell").write_text(
        '#!/bin/sh\nexport NODE=$1 TMPDIR=$PWD/$1\nshift\nmkdir $TMPDIR\nexec sh -c "$*"\n'
    )
    (tmp_path / "shell").chmod(0o755)
    printed = run_isolated(
        "mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent $PWD/shell --mca plm_rsh_no_tree_spawn 1 "
        "--mca oob_tcp_if_include lo --mca rtc ^hwloc --hostfile hostfile --map-by slot --bind-to none "
        "sh -c 'echo $OMPI_COMM_WORLD_RANK $NODE'",
        tmp_path,
    )
    assert sorted((int(rank), node) for rank, node in re.findall(r"(\d+) (\S+)", printed)) == list(
        enumerate(hosts_by_process)
    )


def test_mpich(hosts_by_process, tmp_path):
    # Rank 0 waits for the end of its input, since mpiexec fails if it forwards that to a rank that has gone.
    printed = run_isolated(
        "mpiexec.mpich -launcher fork -localhost 127.0.0.1 -f machinefile "
        "sh -c 'echo $PMI_RANK $MPIR_CVAR_CH3_INTERFACE_HOSTNAME; [ $PMI_RANK != 0 ] || cat'",
        tmp_path,
    )
    assert sorted((int(rank), node) for rank, node in re.findall(r"(\d+) (\S+)", printed)) == list(
        enumerate(hosts_by_process)
    )
