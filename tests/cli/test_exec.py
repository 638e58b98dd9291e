"""Whenever a signal reaches `slotwise exec`, no command outlives its claim and no claim is left."""

import os
import signal
import subprocess

import pytest

from slotwise import Client
from tests.support.memory import device, gpus, host

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
SLEEP = "exec job.yaml -- sleep 30"


@pytest.fixture(autouse=True)
def one_gpu(client, tmp_path):
    client.report(host("a", *gpus(1)))
    (tmp_path / "job.yaml").write_text("needs: {gpu: {class: PGPU}}\nhosts: {where: {host: a}}\n")
    handlers = {number: signal.getsignal(number) for number in SIGNALS}
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background run would ignore it.
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_as_the_command_starts_is_passed_on_to_it(slotwise, client, monkeypatch, number):
    children, start = [], subprocess.Popen

    def start_and_signal(*args, **options):
        children.append(start(*args, **options))
        os.kill(os.getpid(), number)
        return children[-1]

    monkeypatch.setattr(subprocess, "Popen", start_and_signal)
    slotwise(SLEEP, expect=128 + number)
    assert [child.returncode for child in children] == [-number]
    assert not list(client.claims())


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_it_waits_releases_the_claim(slotwise, client, monkeypatch, number):
    held = []

    def signal_instead(waiting_client, name):
        held.append(waiting_client.get_claim(name))
        signal.raise_signal(number)

    monkeypatch.setattr(Client, "wait", signal_instead)
    with pytest.raises(SystemExit) as ended:
        slotwise(SLEEP)
    assert ended.value.code == 128 + number
    assert held and not list(client.claims())


def test_the_command_of_a_background_job_still_ignores_an_interrupt(slotwise):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    slotwise("exec job.yaml -- sh -c 'kill -INT $$; exit 7'", expect=7)


def test_the_command_runs_on_the_claimed_cpus_or_not_at_all(slotwise, client, tmp_path):
    def report(cpu):
        node = {"id": 0, "resources": {"VCPU": 1}, "attributes": {"cpuset": str(cpu)}}
        client.report({"name": "a", "numa": [node]})

    own_cpus = os.sched_getaffinity(0)
    (tmp_path / "agent.yaml").write_text("name: a")
    line = "exec VCPU=1 -c agent.yaml -- sh -c 'grep Cpus_allowed_list /proc/self/status >> seen'"
    report(max(own_cpus))
    slotwise(line)
    report(4000)
    assert "nothing was run" in slotwise(line, expect=1)
    assert (tmp_path / "seen").read_text().split() == ["Cpus_allowed_list:", str(max(own_cpus))]
    assert os.sched_getaffinity(0) == own_cpus


def test_nothing_is_run_for_a_mig_instance_that_nobody_has_made(slotwise, client):
    client.report(host("a", device("gpu", {"class": "PGPU", "handles": {0: {"kind": "mig"}}})))
    assert "nothing was run" in slotwise(SLEEP, expect=1)
