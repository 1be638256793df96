"""Times and plans for other sizes than the typical one, on a CPU and a GPU that is slow to start."""

from pathlib import Path

import pytest

from slicewright.pipeline.planning.plan import Plan, Request
from slicewright.pipeline.planning.planner import make_plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.planning.size_plans import with_size_plans
from slicewright.pipeline.planning.size_profiles import profile_at


def point(rows):
    seconds = {"cpu": [1e-4 + rows * 1e-4], "gpu": [1e-4 + rows * 1e-5]}
    return {"sizes": {"rows": rows}, "typical": rows == 64, "unit_work": [rows], "seconds": seconds}


PROFILE = Profile.model_validate(
    {
        "model": {
            "inputs": ["x"],
            "outputs": ["y"],
            "tensor_bytes": {"x": 256, "y": 256},
            "units": [{"name": "dense", "inputs": ["x"], "outputs": ["y"]}],
        },
        "processors": [
            {"name": name, "levels": [{"seconds": point(64)["seconds"][name]}], "slice_seconds": start}
            for name, start in (("cpu", 0), ("gpu", 2e-3))
        ],
        "by_size": [point(rows) for rows in (64, 1, 4, 256)],
    }
)


@pytest.mark.parametrize(("rows", "seconds"), [(0, 2e-4), (30, 31e-4), (64, 65e-4), (512, 514e-4)])
def test_times_are_interpolated_by_work(rows, seconds):
    assert profile_at(PROFILE, [rows], {}).processor("cpu").levels[0].seconds == [pytest.approx(seconds)]


def test_small_requests_stay_on_the_cpu():
    plan = with_size_plans(PROFILE, make_plan(PROFILE, Request()))
    assert plan.slices[0].processor == "gpu"
    assert [(x.least_work, x.most_work, x.slices[0].processor) for x in plan.by_size] == [
        (0, 2, "cpu"),
        (2, 16, "cpu"),
    ]
    assert plan == Plan.read(Path(__file__).parent / "version_2/plan.json")


def test_a_size_that_cannot_meet_the_deadline_keeps_the_fastest_slices():
    plan = with_size_plans(PROFILE, make_plan(PROFILE, Request(deadline_ms=3)))
    assert [x.sizes["rows"] for x in plan.by_size] == [1, 4]
