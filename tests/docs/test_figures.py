"""The main numbers that the docs show, worked out again from the example fleet with plain arithmetic.

The transcripts hold the product to the docs. These hold the docs to the fleet, so a wrong number cannot be
mended by pasting it.
"""

import csv
import re
from collections import Counter

import yaml

from slotwise.cli.example_fleet import example_fleet
from tests.support.example import totals
from tests.support.markdown import blocks_of
from tests.support.paths import CHECKOUT
from tests.support.transcripts import steps_of

HOSTS = {host.name: host for host in example_fleet()}
EXAMPLE_CLAIM = Counter(PGPU=2, SRIOV_NET_VF=1, VCPU=16)  # On node 0 of example-gpu-01.


def shown(page, command):
    steps = (step for block in blocks_of(page) if block.info == "console" for step in steps_of(block))
    (output,) = (step.output for step in steps if step.command.startswith(command))
    return output


def free_and_total(table, host):
    (row,) = (line for line in table.splitlines() if line.startswith(host))
    return {name: (int(free), int(total)) for name, free, total in re.findall(r"(\w+) (\d+)/(\d+)", row)}


def free_gpus_by_node(*, with_example_claim):
    free = Counter(
        (host.name, device.numa)
        for host in HOSTS.values()
        for device in host.devices
        if any(offer.resource_class == "PGPU" for offer in device.offers)
    )
    if with_example_claim:
        free["example-gpu-01", 0] -= EXAMPLE_CLAIM["PGPU"]
    return free


def test_the_first_table_says_8_of_8():
    row = free_and_total(shown("README.md", "make run"), "example-gpu-01")
    assert row == {name: (total, total) for name, total in totals(HOSTS["example-gpu-01"]).items()}
    assert row["PGPU"] == (8, 8)


def test_the_table_after_the_example_claim_says_6_of_8():
    table = shown("README.md", "slotwise hosts")
    for host, held in (("example-gpu-01", EXAMPLE_CLAIM), ("example-gpu-02", Counter())):
        expected = {name: (total - held[name], total) for name, total in totals(HOSTS[host]).items()}
        assert free_and_total(table, host) == expected
    assert free_and_total(table, "example-gpu-01")["PGPU"] == (6, 8)


def test_the_nearest_miss_has_enough_gpus_but_no_node_has():
    free = free_gpus_by_node(with_example_claim=True)
    refusal = shown("README.md", "slotwise claim big PGPU=6 --same numa ")
    host, count = re.search(r"Nearest miss: (\S+) has (\d+) free PGPU", refusal).groups()
    assert max(free.values()) < 6 <= int(count) == free[host, 0] + free[host, 1]


def test_replicas_of_four_gpus_are_as_many_as_the_nodes_that_have_four_free():
    fitting_now, once_released = (
        sum(free // 4 for free in free_gpus_by_node(with_example_claim=is_held).values())
        for is_held in (True, False)
    )
    assert shown("docs/planning.md", "slotwise capacity") == f"{fitting_now} replicas fit.\n"
    assert f"Ask for {fitting_now} replicas." in shown("docs/planning.md", "slotwise fix")
    (workers,) = (block for block in blocks_of("docs/planning.md") if block.file_name == "workers.yaml")
    assert f"replicas: {once_released}\n" in workers.text
    assert f"is {once_released - fitting_now} replica short" in shown(
        "docs/planning.md", "slotwise plan workers.yaml ex"
    )


def test_a_slice_displaces_the_smaller_ones_that_it_overlaps():
    host = HOSTS["example-mig-01"]
    offers = {offer.type: offer for offer in host.devices[0].offers}
    large, small, total = offers["3g.40gb"], offers["1g.10gb"], totals(host)["VGPU"]
    # It goes where it blocks the fewest others.
    blocked = min(sum(start <= cell < start + large.size for cell in small.starts) for start in large.starts)
    (row,) = re.findall(r"^VGPU +(.*)", shown("docs/concepts.md", "slotwise hosts show"), re.MULTILINE)
    assert [int(count) for count in row.split()] == [total, total - blocked, 1, 0, blocked - 1]


def test_a_simulation_weighs_held_gpus_by_time():
    def minutes(text):
        return int(text.rstrip("mh")) * (60 if text.endswith("h") else 1)

    rows = list(csv.DictReader((CHECKOUT / "examples/trace.csv").read_text().splitlines()))
    end, gpu_minutes = minutes(rows[-1]["at"]), 0
    refused_line, waits = 10, {9: 160}  # As the transcript has them: 2h40m is the one wait.
    for line, row in enumerate(rows, start=2):
        if line != refused_line and (gpus := re.match(r"PGPU(?:=(\d+))?", row["needs"])):
            start = minutes(row["at"]) + waits.get(line, 0)
            held_for = min(minutes(row["duration"]), end - start)
            gpu_minutes += int(gpus[1] or 1) * int(row["replicas"]) * held_for
    hosts = yaml.safe_load((CHECKOUT / "examples/fleet.yaml").read_text())["hosts"]
    total = 4 * sum({"class": "PGPU"} in device["offers"] for host in hosts for device in host["devices"])
    table = shown("docs/planning.md", "slotwise simulate examples")
    assert re.search(r"^PGPU +pack +(\d+) +… +(\S+)", table, re.MULTILINE).groups() == (
        str(total),
        f"{gpu_minutes / end:.2f}",
    )
