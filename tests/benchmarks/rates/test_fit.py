from dataclasses import replace

import numpy as np
import pytest
from rates import command, fit, kernels, layers, timing
from rates.layers import Layer
from support.convolutions import RUNNABLE

from slicewright.schedules.cpu.choose import RULES
from slicewright.targets.cpu import CpuSpec
from slicewright.targets.rates import Rates
from slicewright.targets.resolve import resolve_targets


def made_up_trial(layer, rates):
    """Its kernels take exactly what f says with `rates`."""
    spec = CpuSpec(RUNNABLE[0])
    found = [rule.candidates(kernels.problem_of(layer, spec)) for rule in RULES]
    configs = [vars(one.config) for some in found for one in some[:: len(some) // 6 + 1]]
    trial = timing.Trial.model_construct(layer=layer, spec=spec, configs=configs)
    trial.seconds = 1e-9 * fit.estimates(trial, rates)
    return trial


def test_no_held_out_layer_is_fitted_on():
    assert not set(layers.FITTED) & {layer for group in layers.HELD_OUT.values() for layer in group}


def test_the_fit_finds_the_rates_that_made_the_times():
    true = replace(Rates(), operation=3.0, memory=25.0)
    trials = [made_up_trial(layer, true) for layer in (Layer(16, 32, 24), Layer(256, 256, 4))]
    found = fit.fit(trials, Rates())
    assert (found.operation, found.memory) == pytest.approx((3.0, 25.0), rel=0.25)
    assert found.crossing == true.crossing  # one core says nothing about it
    assert np.abs(fit.errors(trials, found)[0]).max() < 0.05


@pytest.mark.slow
def test_the_script_writes_a_platform_file_and_judges_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(kernels, "FITTED", [Layer(16, 32, 8), Layer(32, 32, 8, 1, cached=True)])
    monkeypatch.setattr(kernels, "HELD_OUT", {"tiny": [Layer(16, 16, 6, stride=2)]})
    command.everything(tmp_path, rounds=2)
    (processor,) = resolve_targets("cpu", tmp_path / "rates.toml")
    assert processor.cpu.rates != Rates()
    assert "tiny" in capsys.readouterr().out
