import pytest
from scheduling.soak import soak
from support.bundles import needs_two_cores


@needs_two_cores
@pytest.mark.slow
def test_mixed_requests_end_once_with_right_results_and_leave_nothing(tmp_path):
    result = soak(6000, tmp_path)
    outcomes = result.outcomes
    assert outcomes.total() == 6000
    assert result.callbacks == 6000 - outcomes["QueueFull"]
    assert not outcomes["wrong"]
    assert outcomes["right"] > 1000
    assert all(outcomes[kind] for kind in ("CancelledError", "DeadlineMissed", "InputError"))
    assert result.faults
    assert result.objects[-1] - result.objects[1] < 1000
