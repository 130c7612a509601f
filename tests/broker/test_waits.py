import pytest

from felix_broker.service.waits import end_of_wait_ms


@pytest.mark.parametrize("wait_ms", [1, 50, 19_999])
def test_a_short_wait_ends_on_the_millisecond(wait_ms):
    assert end_of_wait_ms(1_234, wait_ms) == 1_234 + wait_ms


@pytest.mark.parametrize("wait_ms", [20_000, 60_000])
def test_long_waits_end_together_never_early_and_under_half_a_second_late(wait_ms):
    ends = {now_ms: end_of_wait_ms(now_ms, wait_ms) for now_ms in range(1, 2_001)}

    assert len(set(ends.values())) == 4
    assert {end_ms - now_ms - wait_ms for now_ms, end_ms in ends.items()} == set(range(500))
