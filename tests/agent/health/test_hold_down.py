"""A fault that flaps changes the report only a few times."""

from slotwise.agent.health.hold_down import ReportedHealth, apply_hold_down
from slotwise.hardware.health.faults import HardwareFault
from tests.support.health import SOUND_HEADER


def reported(found, hold_down_seconds=4):
    """Each letter is the fault that is found, or reported, in one second. A dash is none."""
    health, letters = ReportedHealth(), ""
    for now, letter in enumerate(found):
        faults = [] if letter == "-" else [HardwareFault(letter, "Mend it.")]
        health = apply_hold_down(health, faults, now, hold_down_seconds)
        letters += health.fault.description if health.fault else "-"
    return letters


def test_a_fault_that_returns_must_stay_away_before_it_is_cleared():
    assert reported("a-a-a-a-----") == "a-aaaaaaaa--"


def test_faults_that_are_far_apart_are_cleared_at_once():
    assert reported("a-----a-") == "a-----a-"


def test_a_text_that_keeps_changing_is_replaced_once_in_each_hold_down():
    assert reported("abcdefgh") == "abbbbfff"


def test_a_hold_down_of_zero_reports_what_is_found():
    assert reported("a-ab-a-", hold_down_seconds=0) == "a-ab-a-"


def test_the_agent_holds_a_flapping_card_down_for_the_configured_time(machine):
    card, machine.config["health"] = machine.card(0x10), {"hold_down": 100}
    sick_counts = []
    for machine.now, is_sick in ((0, True), (10, False), (20, True), (119, False), (120, False)):
        machine.sysfs.write(card, config=b"\xff" * 64 if is_sick else SOUND_HEADER)
        sick_counts.append(len(machine.faults()))
    assert sick_counts == [1, 0, 1, 1, 0]


def test_a_hold_down_outlives_every_restart_of_the_agent(machine):
    card, sick_counts = machine.card(0x10), []
    for machine.now, is_sick in ((0, True), (10, False), (20, True), (30, True), (329, False), (330, False)):
        machine.restart_agent()
        machine.sysfs.write(card, config=b"\xff" * 64 if is_sick else SOUND_HEADER)
        sick_counts.append(len(machine.faults()))
    assert sick_counts == [1, 0, 1, 1, 1, 0]


def test_a_hold_down_starts_again_at_a_reboot(machine):
    card = machine.card(0x10)
    for machine.now, is_sick in ((9000, True), (9010, False), (9020, True), (9030, False)):
        machine.sysfs.write(card, config=b"\xff" * 64 if is_sick else SOUND_HEADER)
        machine.faults()
    machine.reboot()
    machine.now = 299
    assert len(machine.faults()) == 1
    machine.now = 300
    assert machine.faults() == []
