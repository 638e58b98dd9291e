"""No MAC or GUID is given to two VFs."""

import random
from contextlib import suppress

import pytest

from slotwise import AddressTaken, BadInput, Refused
from slotwise.ledger import addresses, moves
from slotwise.ledger.scheduling import make_solve
from slotwise.model.claim_changes import Move
from tests.support.memory import NOW, VF, as_host, as_request, ask, host
from tests.support.networks import Networked, mac, macs, nic, vfs


def settings(*numbers):
    return [f"mac={mac(number)}" for number in numbers]


@pytest.fixture
def fleet():
    return Networked()


def test_each_vf_gets_the_first_free_address(fleet):
    fleet.claim(vfs(mac=mac(2)), "one")
    fleet.claim(vfs(2, mac=macs(1, 9)) | {"replicas": 2}, "many")
    assert fleet.ordered("many") == {0: settings(1, 3), 1: settings(4, 5)}


def test_a_need_that_takes_any_leaves_a_named_address_to_its_sibling(fleet):
    fleet.claim(
        ask(any=VF | {"network": {"mac": macs(1, 2)}}, named=VF | {"network": {"mac": mac(1)}}), "job"
    )
    assert fleet.fleet.claims["default", "job"].addresses == {0: {"named": (mac(1),), "any": (mac(2),)}}


def test_a_refusal_says_who_has_the_address_but_names_no_other_projects_claim(fleet):
    with pytest.raises(AddressTaken, match=r"2 in all, and has 1 free\. Give"):
        fleet.claim(vfs(2, mac=mac(1)))
    with pytest.raises(AddressTaken, match="is also wanted by need 'a'"):
        fleet.claim(ask(**dict.fromkeys("ab", VF | {"network": {"mac": mac(1)}})))
    with pytest.raises(AddressTaken, match="which has none"):
        fleet.claim(vfs(mac="auto"))
    fleet.claim(vfs(mac=mac(1)), "first")
    with pytest.raises(AddressTaken, match=f"{mac(1)} belongs to claim 'first'"):
        fleet.claim(vfs(mac=mac(1)) | {"queue": True})
    with pytest.raises(AddressTaken, match="belongs to another project"):
        fleet.claim(vfs(mac=mac(1)), project="other")


def test_replicas_that_stay_keep_their_addresses(fleet):
    fleet.claim(vfs(mac=macs(1, 4)) | {"replicas": 3}, "job")
    fleet.resize("job", 3, remove=(0,))
    assert fleet.ordered("job") == {1: settings(2), 2: settings(3), 3: settings(4)}


def test_a_waiting_claim_has_its_addresses_from_the_start(fleet):
    fleet.claim(vfs(4) | {"replicas": 2}, "all")
    assert fleet.claim(vfs(mac=macs(1, 3)) | {"queue": True}, "next")["state"] == "waiting"
    fleet.resize("next", 2)
    with pytest.raises(AddressTaken, match="belongs to claim 'next'"):
        fleet.claim(vfs(mac=mac(2)) | {"queue": True})
    fleet.release("all")
    fleet.settle()
    fleet.pass_time(NOW)
    assert fleet.ordered("next") == {0: settings(1), 1: settings(2)}


def test_a_claim_that_is_placed_again_takes_its_address_along(fleet):
    first_host = fleet.claim(vfs(mac=mac(1)) | {"replace": True}, "job")["replicas"][0]["host"]
    fleet.say(first_host, "refused")
    assert (fleet.ordered("job"), len(fleet.fleet.cleanups)) == ({0: settings(1)}, 1)


@pytest.mark.parametrize("refusing", "ab")
def test_a_vf_that_stays_prepared_when_its_claim_is_placed_again_keeps_its_address(refusing):
    fleet = Networked(*(host(name, nic(count=1)) for name in "abcd"))
    fleet.claim(vfs(mac=macs(1, 9)) | {"replicas": 2, "replace": True}, "job")
    prepared = "b" if refusing == "a" else "a"
    (before,) = fleet.orders(prepared)
    fleet.say(prepared)
    fleet.say(refusing, "refused")
    assert [order.unit.network for order in fleet.orders(prepared)] == [before.unit.network]
    assert fleet.ordered("job") == {0: settings(1), 1: settings(2)}


def test_a_huge_need_is_refused_before_any_address_is_picked(fleet):
    with pytest.raises(BadInput, match="up to 65,536"):
        fleet.claim(vfs(2**31 - 1, mac="02:00:00:00:00:01-02:ff:ff:ff:ff:ff"))


def test_the_claims_of_one_change_skip_the_held_addresses_and_each_others(fleet, monkeypatch):
    fleet.claim(vfs(4, mac=macs(1, 4)))
    passed = []
    monkeypatch.setattr(
        addresses, "format_address", lambda number, _: passed.append(number) or mac(number % 256)
    )
    picker, request = addresses.AddressPicker(fleet.fleet, "default"), as_request(vfs(mac=macs(1, 9)))
    assert [picker.pick(request, 1) for _ in range(3)] == [[{"nic": (mac(number),)}] for number in (5, 6, 7)]
    assert len(passed) == 3


@pytest.mark.parametrize(("most", "count"), [(0, 0), (2, 2), (3, 3), (4, 3), (50, 3)])
def test_capacity_is_cut_to_the_free_addresses(fleet, most, count):
    fleet.claim(vfs(2, mac=macs(3, 4)))
    request = as_request(vfs(2, mac=macs(1, 9)))
    assert addresses.AddressPicker(fleet.fleet, "default").count_replicas(request, most) == count


def start_move(fleet, name):
    fleet.enact(moves.start(fleet.fleet, fleet.fleet.claims["default", name], Move(), make_solve()))


@pytest.mark.parametrize(("result", "message"), [("waiting", "being cleaned"), ("failed", "in quarantine")])
def test_a_released_vf_keeps_its_address_until_it_is_clean(fleet, result, message):
    name = fleet.claim(vfs(mac=mac(1)), "job")["replicas"][0]["host"]
    fleet.release("job")
    (order,) = fleet.orders(name)
    assert (order.unit.project, order.unit.claim, order.unit.replica) == ("default", "job", 0)
    fleet.say(name, result)
    with pytest.raises(AddressTaken, match=message):
        fleet.claim(vfs(mac=mac(1)))


def test_a_destination_gets_an_address_of_its_own_and_the_claim_shows_both(fleet):
    fleet.claim(vfs(mac=macs(1, 2), vlan=7), "job")
    fleet.claim(vfs(mac=mac(9)), "fixed")
    fleet.settle()
    with pytest.raises(AddressTaken, match="no address to spare"):
        start_move(fleet, "fixed")
    start_move(fleet, "job")
    claim = fleet.show("job")
    shown = [
        replica["assignments"][0]["network"] for replica in (*claim["replicas"], claim["destinations"]["0"])
    ]
    assert shown == [{"mac": mac(1), "vlan": 7}, {"mac": mac(2), "vlan": 7}]


def test_only_a_managed_host_may_say_that_it_sets_vfs_up():
    with pytest.raises(BadInput, match="settable_sriov_net_vf: holds only on a managed host"):
        as_host(host("a", nic()))


@pytest.mark.parametrize("seed", range(3))
def test_after_any_history_each_vf_has_an_address_that_no_other_has(fleet, seed):
    rng, most_in_use = random.Random(seed), 0
    fleet.allow({"macs": macs(1, 7)})

    def finish_move(name):
        fleet.enact(moves.finish(fleet.fleet.claims["default", name], confirm=rng.random() < 0.5))

    steps = [
        lambda name: fleet.resize(
            name, rng.randint(1, 3), remove=tuple(rng.sample(range(3), rng.randint(0, 1)))
        ),
        lambda name: start_move(fleet, name),
        lambda _: fleet.say(rng.choice("ab"), rng.choice(["done", "done", "refused"])),
        lambda _: fleet.settle(),
        lambda _: fleet.pass_time(NOW),
        finish_move,
        fleet.release,
    ]
    for _ in range(200):
        name = rng.choice("xyz")
        with suppress(Refused, BadInput):
            if ("default", name) in fleet.fleet.claims:
                rng.choice(steps)(name)
            else:
                fleet.claim(
                    vfs(rng.randint(1, 2), mac=rng.choice(["auto", macs(2, 5)])) | {"queue": True}, name
                )
        in_use = [order.unit.network.mac for name in "ab" for order in fleet.orders(name)]
        assert len(set(in_use) - {None}) == len(in_use)
        most_in_use = max(most_in_use, len(in_use))
    assert most_in_use >= 5
