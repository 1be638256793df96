"""Estimates follow a request's size, on a profile that is made up."""

from pytest import approx
from support.engine import PATIENCE
from support.models import make_model, node, normal

import slicewright
from slicewright.pipeline.planning.profile import Profile


def test_a_deadline_is_judged_by_size_and_a_new_size_starts_from_what_was_learned(tmp_path):
    model = make_model([node("Neg", "x")], {"x": normal(64, 4)}, shapes={"x": ["n", 4]})
    bundle = slicewright.compile(model, output=tmp_path / "neg")
    profile = Profile.read(bundle / "profile.json")
    typical = next(point for point in profile.by_size if point.typical)
    for point in profile.by_size:  # a second a row
        point.seconds["cpu"] = [float(point.sizes["n"])]
    for level in profile.processor("cpu").levels:
        level.seconds[:] = typical.seconds["cpu"]
    profile.write(bundle / "profile.json")

    with slicewright.Engine() as engine:
        model = engine.register(bundle, warm_up=False)
        sizes = model._opened()[1][0].sizes

        def estimate(rows):
            start = sizes.start_for({"x": normal(rows, 4)})
            return start.model.least_seconds(start)

        assert estimate(5000) == approx(5000, rel=0.01) and estimate(5001) == estimate(5000)
        sizes.typical.model.times["cpu"].scale(0.5)  # as if this machine had proved twice as fast
        assert estimate(300) == approx(150, rel=0.01)
        assert model.submit({"x": normal(300, 4)}, deadline_ms=1e6).result(PATIENCE)
        dropped = model.submit({"x": normal(5000, 4)}, deadline_ms=1e6)
        assert isinstance(dropped.exception(0), slicewright.DeadlineMissed)
