"""Divides a machine's CPUs into those that the host reserves, the dedicated cores, and the shared rest."""

from collections.abc import Iterator, Sequence
from itertools import chain

from slotwise.agent.config import AgentConfig
from slotwise.hardware.numa import SysfsNumaNode
from slotwise.model.hosts import Core
from slotwise.model.id_ranges import format_ranges


def dedicated_cores(node: SysfsNumaNode, config: AgentConfig) -> tuple[Core, ...]:
    """Return the cores of which the config dedicates every thread."""
    return tuple(core for core in node.cores if config.dedicated.issuperset(core))


def unnamed_cpus(node: SysfsNumaNode, config: AgentConfig) -> list[int]:
    """Return the CPUs that no cpuset of the config names, core by core, the lowest first."""
    named = config.reserve.cpuset | config.dedicated
    return [cpu for cpu in dict.fromkeys(chain(*node.cores, node.cpus)) if cpu not in named]


def find_cpu_warnings(nodes: Sequence[SysfsNumaNode], config: AgentConfig) -> Iterator[str]:
    """Yield a message for each way in which the config's cpusets do less here than they seem to."""
    online = {cpu for node in nodes for cpu in node.cpus}
    for key, cpuset in (("reserve.cpuset", config.reserve.cpuset), ("dedicated", config.dedicated)):
        if offline := cpuset - online:
            yield f"{key} of {config.source} names {_name_cpus(offline)}, not online here"
    cores = [frozenset(core) for node in nodes for core in node.cores]
    split_cores = [core for core in cores if core & config.dedicated and core - config.dedicated]
    if threads := frozenset[int]().union(*split_cores):
        yield (
            f"dedicated of {config.source} names parts of cores, so nobody gets "
            f"{_name_cpus(threads & config.dedicated)}. Add the sibling threads, "
            f"{format_ranges(threads - config.dedicated)}, or leave those cores out"
        )
    if coreless := (config.dedicated & online).difference(*cores):
        yield f"nobody gets {_name_cpus(coreless)} of dedicated, since sysfs shows no thread_siblings_list"


def _name_cpus(cpus: frozenset[int]) -> str:
    return f"CPU{'s' if len(cpus) > 1 else ''} {format_ranges(cpus)}"
