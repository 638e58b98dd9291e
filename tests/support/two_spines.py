"""A small fabric on a real server."""

from contextlib import contextmanager

from tests.support.memory import GPU, VF, ask, device, gpus, host

WHOLE_HOST = ask(pgpu=GPU | {"count": 2})


@contextmanager
def two_spines(client):
    """Spines s0 and s1 have leaves l0 and l1, of four hosts each. One host lacks a leaf, and one a spine."""
    places = {
        f"s{spine}-l{leaf}-{number}": {"spine": f"s{spine}", "leaf": f"l{leaf}"}
        for spine in range(2)
        for leaf in range(2)
        for number in range(4)
    }
    nics = [device(f"nic{n}", VF | {"count": 4}, pcie_switch=0, rail=n) for n in range(2)]
    for name, attributes in (places | {"no-leaf": {"spine": "s1"}, "no-spine": {"leaf": "l0"}}).items():
        client.report(host(name, *gpus(2), *nics, attributes=attributes))
    client.set_levels(["spine", "leaf"])
    try:
        yield
    finally:
        client.set_levels([])


def on_hosts(*names):
    return WHOLE_HOST | {"replicas": len(names), "hosts": {"where": {"host": list(names)}}}
