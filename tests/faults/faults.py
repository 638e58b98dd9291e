"""Each fault strikes, makes sure that it has, and returns when all is whole again."""

import os
import signal
import time

from tests.faults.proxy import CommitCutter
from tests.support.processes import eventually

_HOLDER = """
    SELECT application_name FROM pg_stat_activity, head
    WHERE backend_xid = head.xmax AND wait_event_type = 'Client'
"""


def nothing(cluster, workload, rng):
    """For comparison."""


def server_killed(cluster, workload, rng):
    server = rng.choice(cluster.servers)
    server.kill()
    server.start()
    server.await_service()


def lock_holder_stopped(cluster, workload, rng):
    """It stays stopped until the others have got past it."""

    def caught():
        process = cluster.servers[number].process
        process.send_signal(signal.SIGSTOP)
        time.sleep(0.2)  # so that a COMMIT that is on its way arrives
        if cluster.database.primary.execute(_HOLDER) == [(f"server-{number}",)]:
            return process
        return process.send_signal(signal.SIGCONT)

    number = rng.randrange(len(cluster.servers))
    holder = eventually(caught, 120)
    workload.await_write()
    holder.send_signal(signal.SIGCONT)


def postgresql_restarted(cluster, workload, rng):
    primary = cluster.database.primary
    rng.choice((primary.stop, primary.crash))()
    primary.start()
    cluster.database.await_standby()


def commit_cut(cluster, workload, rng):
    cluster.database.commit_cuts.append(rng.choice(CommitCutter.WAYS))
    workload.until(lambda: not cluster.database.commit_cuts, 60)


def failover(cluster, workload, rng):
    cluster.database.fail_over()


def disk_full(cluster, workload, rng):
    """Until a second after the first write that failed for it."""
    primary = getattr(cluster.database, "primary", None)
    log = primary.folder / "log" if primary else cluster.servers[0].log
    words = b"No space left on device" if primary else b"database or disk is full"
    with log.open("rb") as lines:
        lines.seek(0, os.SEEK_END)
        with cluster.database.disk.full():
            workload.until(lambda: words in lines.read(), 120)
            time.sleep(1)
    if primary:
        cluster.database.revive()


def agent_cut_off(cluster, workload, rng):
    """Until the ledger calls it silent."""
    agent = cluster.agents[rng.choice(list(cluster.agents))]
    for link in agent.links:
        link.cut()
    cluster.await_agent(agent.name, "silent")
    for link in agent.links:
        link.mend()
    cluster.await_agent(agent.name, "alive")


# How often each comes in a round. A stopped holder takes as long as ten of the others.
ON_POSTGRESQL = {
    server_killed: 4,
    lock_holder_stopped: 1,
    postgresql_restarted: 4,
    commit_cut: 6,
    failover: 4,
    disk_full: 3,
    agent_cut_off: 3,
}
ON_SQLITE = {server_killed: 2, disk_full: 2, agent_cut_off: 1}
