"""`Engine.register_policy`, with the manual's example."""

import pytest
from support.bundles import TWO_CORES, skipping_inputs
from support.engine import PATIENCE
from support.models import assert_matches

from slicewright import Engine, SlicewrightError

CORE = TWO_CORES[0]


class NewestFirst:
    def schedule(self, pending, decision):
        for request in decision.startable(reversed(pending)):
            decision.place(request, decision.fastest(decision.subgraphs(request)))


class Broken:
    def schedule(self, pending, decision):
        raise ZeroDivisionError("in the policy")


@pytest.mark.parametrize(("priority", "order"), [(1000, [3, 2, 1, 0]), (-1000, [0, 3, 2, 1])])
def test_it_orders_its_own_requests_at_its_priority(bundle, network, hooks, priority, order):
    finished, inputs = [], [skipping_inputs(seed=seed) for seed in range(4)]
    with Engine(CORE, min_share=0) as engine:
        engine.register_policy("Newest first", NewestFirst(), priority=priority)
        model = engine.register(bundle, warm_up=False)
        gate = hooks.hold(CORE)
        model.submit(inputs[0])
        gate.reached()
        futures = [model.submit(inputs[0])]
        futures += [model.submit(each, policy="newest-first") for each in inputs[1:]]
        for number, future in enumerate(futures):
            future.add_done_callback(lambda _, number=number: finished.append(number))
        assert engine.status()["queues"]["newest-first"] == 3
        gate.open()
    assert finished == order
    for future, given in zip(futures, inputs, strict=True):
        assert_matches(future.result(0), network, given)


def test_one_that_raises_fails_only_its_own_requests(bundle, network):
    inputs = skipping_inputs()
    with Engine(CORE) as engine:
        engine.register_policy("broken", Broken())
        model = engine.register(bundle, warm_up=False)
        with pytest.raises(ZeroDivisionError, match="in the policy"):
            model.submit(inputs, policy="broken").result(PATIENCE)
        assert_matches(model.submit(inputs).result(PATIENCE), network, inputs)


@pytest.mark.parametrize(
    ("name", "policy", "priority", "message"),
    [
        ("Deadline", NewestFirst(), 20, "already is a policy"),
        ("mine", NewestFirst, 20, "an object with a method schedule"),
        ("mine", print, 20, "an object with a method schedule"),
        ("mine", NewestFirst(), float("nan"), "priority"),
    ],
)
def test_a_refused_one_leaves_the_queues_as_they_were(name, policy, priority, message):
    with Engine(CORE) as engine:
        before = engine.status()["queues"]
        with pytest.raises(SlicewrightError, match=message):
            engine.register_policy(name, policy, priority=priority)
        assert engine.status()["queues"] == before
