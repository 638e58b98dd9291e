"""Small fleets on a fabric, for tests of compact gangs."""

from collections import Counter

from slotwise.ledger import faults
from slotwise.model.faults import NewFault
from tests.support.memory import GPU, Memory, ask, gpus, host

WHOLE_HOST = ask(gpu=GPU | {"count": 2})


def fabric(*spines, kind=Memory):
    """Each spine lists how many hosts each of its leaves has. A host has 2 GPUs, and a name like `s0l1h2`."""
    memory = kind(
        *(
            host(
                f"s{spine}l{leaf}h{number}",
                *gpus(2),
                attributes={"spine": f"s{spine}", "leaf": f"s{spine}l{leaf}"},
            )
            for spine, leaves in enumerate(spines)
            for leaf, size in enumerate(leaves)
            for number in range(size)
        )
    )
    memory.set_levels("spine", "leaf")
    return memory


def gang(replicas, *host_rules, **more):
    return WHOLE_HOST | {"replicas": replicas, "hosts": {"rules": list(host_rules)}} | more


def on_host(name, **more):
    return WHOLE_HOST | {"hosts": {"where": {"host": name}}} | more


def hosts_of(claim):
    return [replica["host"] for replica in claim["replicas"]]


def leaves_of(claim):
    return Counter(name.partition("h")[0] for name in hosts_of(claim))


def sicken(memory, host_name, device="gpu0"):
    call = faults.FaultCall(host_name, memory.now, True)
    memory.enact(faults.set_fault(memory.fleet, call, NewFault(device, "too hot", "dcgm", force=True)))
