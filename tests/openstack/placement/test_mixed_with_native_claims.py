"""Seeded histories that mix reports, native claims and Placement's writes on the same hosts."""

import asyncio
import itertools
import random
from collections import Counter
from contextlib import suppress

import httpx
import pytest

from slotwise import Refused
from slotwise.model.placement import ConsumerWrite, PlacementError
from slotwise.openstack.auth.settings import OpenStackSettings
from slotwise.openstack.auth.without_keystone import OwnTokens
from slotwise.openstack.placement.api.app import PlacementApi
from slotwise.openstack.placement.commands import allocations
from slotwise.server import operations
from slotwise.server.authentication import TokenAuthenticator
from slotwise.server.write_path import Ledger
from slotwise.state.placement_lookups import all_providers, generation_of, placement_amounts
from slotwise.views.documents import claim_view
from tests.support.asgi import as_asgi
from tests.support.generators import (
    chained_host,
    host_with_cores,
    host_with_partitions,
    random_host,
    random_request,
    request_with_cores,
)
from tests.support.ledgers import picture, running
from tests.support.memory import NOW, as_host, as_request
from tests.support.placement import GENERATION, holding, ident
from tests.support.seeds import slow_after

CLASSES = ["PGPU", "VGPU", "SRIOV_NET_VF", "PCI_DEVICE", "VCPU", "PCPU"]


class Player:
    def __init__(self, rng, ledger, http):
        self.rng, self.ledger, self.http, self.outcomes = rng, ledger, http, Counter()

    async def call(self, method, path, body=None):
        response = await self.http.request(method, path, json=body)
        assert response.status_code < 500, response.text
        return response

    def some_node(self):
        return self.rng.choice(sorted(all_providers(self.ledger.fleet), key=lambda node: node.name))

    def some_amounts(self):
        nodes = (self.some_node() for _ in range(3))
        return {
            n.uuid: {self.rng.choice(sorted(n.inventories)): self.rng.choice([1, 1, 2])}
            for n in nodes
            if n.inventories
        }

    async def report(self):
        make_host = self.rng.choice(
            [random_host, chained_host, host_with_cores, host_with_cores, host_with_partitions]
        )
        document = make_host(self.rng, self.rng.choice(["own", "nova"]))
        if document["name"] == "nova":
            document |= {
                "root": "nova",
                "resources": {},
                "numa": [{"id": node["id"]} for node in document["numa"]],
            }
        await operations.report_host(self.ledger, as_host(document))

    async def claim(self):
        request = as_request(self.rng.choice([random_request, request_with_cores])(self.rng))
        await operations.create_claim(self.ledger, "default", f"c{self.rng.randrange(4)}", request)
        self.outcomes["native"] += 1

    async def write(self):
        """Two consumers at once, which may take over what a third holds."""
        held, bodies = sorted(self.ledger.fleet.consumers.values(), key=lambda consumer: consumer.name), {}
        giver = self.rng.choice(held) if held and self.rng.random() < 0.4 else None
        for uuid, amounts in (
            *([(giver.uuid, {})] if giver else []),
            (ident(str(self.rng.randrange(5))), placement_amounts(giver) if giver else self.some_amounts()),
        ):
            old = self.ledger.fleet.consumers.get(uuid)
            bodies[uuid] = holding(amounts, old and old.generation)
        self.outcomes[(await self.call("POST", "/allocations", bodies)).status_code] += 1

    async def release(self):
        for consumer in sorted(self.ledger.fleet.consumers.values(), key=lambda consumer: consumer.name):
            if self.rng.random() >= 0.4:
                continue
            if consumer.request:
                await operations.release_claim(self.ledger, consumer.project, consumer.name, None)
            else:
                await self.call("DELETE", f"/allocations/{consumer.uuid}")

    async def rearrange(self):
        name, node = self.rng.choice(["nova", "extra", "more"]), self.some_node()
        path, parent = (
            f"/resource_providers/{ident(name)}",
            self.rng.choice([None, node.uuid]) if name != "nova" else None,
        )
        body = {"name": name, "parent_provider_uuid": parent}
        await self.call("POST", "/resource_providers", body | {"uuid": ident(name)})
        generation = {GENERATION: self.ledger.fleet.generations.get(ident(name), 0)}
        stock = {name: {"total": self.rng.randint(1, 4)} for name in self.rng.sample(CLASSES, 2)}
        await self.call(
            *self.rng.choice(
                [
                    ("PUT", path, body),
                    ("DELETE", path),
                    (
                        "PUT",
                        f"{path}/traits",
                        generation | {"traits": self.rng.choice([[], ["HW_NUMA_ROOT"]])},
                    ),
                    *[("PUT", f"{path}/inventories", generation | {"inventories": stock})] * 3,
                ]
            )
        )

    async def check_candidates(self):
        """They are exactly the pairs of providers in one tree on which the allocation would succeed."""
        fleet, (one, other) = self.ledger.fleet, self.rng.choices(CLASSES, k=2)
        found = await self.call(
            "GET", f"/allocation_candidates?resources1={one}:1&resources2={other}:1&group_policy=none"
        )
        offered = {
            (candidate["mappings"]["1"][0], candidate["mappings"]["2"][0])
            for candidate in found.json()["allocation_requests"]
        }
        possible = set()
        for a, b in itertools.product(
            *([n for n in all_providers(fleet) if name in n.inventories] for name in (one, other))
        ):
            amounts = {a.uuid: Counter(), b.uuid: Counter()}
            amounts[a.uuid][one] += 1
            amounts[b.uuid][other] += 1
            with suppress(PlacementError):
                if a.record.root == b.record.root:
                    allocations.replace_allocations(
                        fleet, [ConsumerWrite("new", amounts, "p", "u", None, None)], NOW
                    )
                    possible.add((a.uuid, b.uuid))
        assert offered == possible
        self.outcomes["candidates"] += bool(offered)


def check_nothing_is_shared(fleet):
    """Cells and modes are the database's to guard. These are the rest."""
    groups, slots = {}, Counter()
    for consumer in fleet.consumers.values():
        assert claim_view(fleet, consumer).replicas
        for number, share in enumerate(consumer.shares):
            for allocation in (unit for unit in share if unit.footprint):
                slots.update(
                    (allocation.provider, allocation.footprint.mode, slot)
                    for slot in allocation.footprint.slots
                )
                for group in allocation.footprint.groups:
                    users = groups.setdefault((fleet.providers[allocation.provider].root, group), {})
                    users[consumer.uuid, number] = (
                        users.get((consumer.uuid, number)) or allocation.footprint.takes_group
                    )
    slots.update(
        (fleet.providers[unit.provider].root, cpu)
        for consumer in fleet.consumers.values()
        for unit in consumer.allocations
        for cpu in unit.cpus
    )
    assert max(slots.values(), default=1) == 1
    assert all(len(users) == 1 for users in groups.values() if any(users.values()))


def inventories(fleet):
    return {
        n.uuid: (generation_of(fleet, n), {k: inventory for k, (inventory, _) in n.inventories.items()})
        for n in all_providers(fleet)
    }


@pytest.mark.parametrize("seed", slow_after(0, range(5)))
def test_both_apis_keep_one_truth(seed, store):
    async def history():
        rng = random.Random(seed)
        async with running(store, random_host(rng, "own")) as ledger:
            transport = httpx.ASGITransport(
                as_asgi(
                    PlacementApi(ledger, OpenStackSettings(OwnTokens(TokenAuthenticator(ledger, "t"))), "")
                )
            )
            headers = {"X-Auth-Token": "t", "OpenStack-API-Version": "placement latest"}
            async with httpx.AsyncClient(
                transport=transport, base_url="http://test", headers=headers
            ) as http:
                player = Player(rng, ledger, http)
                moves = [
                    player.report,
                    player.release,
                    player.check_candidates,
                    *[player.claim, player.write, player.rearrange] * 2,
                ]
                for _ in range(150):
                    before = inventories(ledger.fleet)
                    with suppress(Refused):
                        await rng.choice(moves)()
                    check_nothing_is_shared(ledger.fleet)
                    assert picture(ledger.fleet) == picture(Ledger(store).fleet)
                    for uuid, (generation, stock) in inventories(ledger.fleet).items():
                        assert uuid not in before or before[uuid][1] == stock or before[uuid][0] < generation
                return player.outcomes

    outcomes = asyncio.run(history())
    assert all(outcomes[key] for key in ("native", "candidates", 204, 409)), outcomes
