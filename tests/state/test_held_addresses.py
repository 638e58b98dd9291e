"""The index of held addresses, against a plain set."""

import random

from slotwise.model.networks import VfSettings, format_address
from slotwise.model.records.allocations import Allocation
from slotwise.model.records.cleanups import Cleanup
from slotwise.state.held_addresses import HeldAddresses


def holder_of(number, uuid):
    fields = dict.fromkeys(Cleanup.__struct_fields__) | {
        "uuid": uuid,
        "allocation": Allocation("", "", "", 1),
    }
    return Cleanup(**fields | {"network": VfSettings(format_address(number, "mac"))})


def test_the_free_numbers_are_those_that_nobody_holds():
    rng, addresses, held = random.Random(0), HeldAddresses(), {}
    for step in range(400):
        if held and rng.random() < 0.4:
            addresses.remove(held.pop(rng.choice(list(held)))[1])
        else:
            held[step] = (number := rng.randrange(40)), holder_of(number, str(step))
            addresses.add(held[step][1])
        numbers = range(*sorted(rng.sample(range(45), 2)))
        taken = {number for number, _ in held.values()}
        assert list(addresses.free_in("mac", numbers)) == [
            number for number in numbers if number not in taken
        ]
        assert list(addresses.free_in("guid", numbers)) == list(numbers)
