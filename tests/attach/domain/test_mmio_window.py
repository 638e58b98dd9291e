import pytest

from slotwise import Refused
from tests.support.domains import H100_BARS, Holdings

GIB = 2**30


def with_gpus(count, bars):
    holdings = Holdings()
    for number in range(count):
        holdings.gpu(number * 2 // count, f"switch{number // 2}", bars=bars)
    return holdings


@pytest.mark.parametrize(
    ("count", "bars", "window_gib", "address_bits"),
    [
        (1, "16M,256M,32M", 32, 36),  # A T4 fits in OVMF's own window.
        (1, "16M,32G,32M", 128, 38),
        (1, H100_BARS, 512, 40),
        (8, H100_BARS, 4096, 43),
        (8, "64M,256G,32M", 8192, 44),
    ],
)
def test_the_window_has_room_for_the_alignment_of_every_bar(count, bars, window_gib, address_bits):
    machine = with_gpus(count, bars).machine()
    assert (machine.window_bytes, machine.address_bits) == (window_gib * GIB, address_bits)


@pytest.mark.parametrize("bars", ["", "large", "16M,,1"])
def test_a_gpu_with_unknown_bars_is_taken_for_a_large_one(bars):
    machine = with_gpus(1, bars).machine()
    assert machine.window_bytes == 512 * GIB
    assert "a BAR of 128G is assumed" in machine.notes[-1]


def test_a_vf_counts_its_own_bars_if_they_are_the_larger():
    holdings = Holdings().card("VGPU", 0, bars="16M,256M", parent="0000:99:00.0")
    holdings.attributes["device0"]["vf_bar_sizes"] = "256K,64G"
    assert holdings.machine().window_bytes == 256 * GIB


def test_a_window_that_ovmf_would_ignore_is_refused():
    with pytest.raises(Refused, match="more than UEFI maps"):
        with_gpus(8, "2T").domain()
