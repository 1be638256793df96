"""`profile` and `plan` on real bundles."""

import errno
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from support.bundles import CORES, skipping_inputs, skipping_network
from support.command import slicewright_command
from support.machine import tree_fixture  # noqa: F401
from support.models import assert_matches, make_model, node

import slicewright
from slicewright.pipeline import api
from slicewright.pipeline.planning.plan import Plan
from slicewright.pipeline.planning.profile import Profile
from slicewright.pipeline.runtime.workspace import Workspace
from slicewright.targets.resolve import resolve_targets

pytestmark = pytest.mark.usefixtures("tree")  # no meters or clocks, whatever this machine has


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return slicewright.compile(skipping_network(), "cpu,ort", tmp_path_factory.mktemp("planned") / "bundle")


@pytest.fixture
def bundle(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "bundle")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def placed(bundle):
    return [part.processor for part in Plan.read(bundle / "plan.json").slices]


def test_a_bundle_holds_its_profile_plan_and_report(bundle):
    profile = Profile.read(bundle / "profile.json")
    assert profile.model.tensor_bytes["x"] == 3 * 6 * 5 * 4
    assert all(min(one.levels[0].seconds) > 0 for one in profile.processors)
    assert {timing.label for timing in Plan.read(bundle / "plan.json").timings} >= {"cpu alone", "ort alone"}
    assert "conv3" in (bundle / "report.html").read_text(encoding="utf-8")


def test_plan_changes_the_bundle_only_with_save(bundle):
    before, pins = contents(bundle), ("--pin", "*=cpu", "--pin", "conv2=ORT")
    assert "unchanged" in slicewright_command("plan", bundle, *pins).stderr
    assert contents(bundle) == before
    assert slicewright_command("plan", bundle, *pins, "--save").code == 0
    assert placed(bundle) == ["cpu", "ort", "cpu"]
    assert_matches(slicewright.load(bundle).run(skipping_inputs()), skipping_network(), skipping_inputs())


def test_profile_keeps_the_request_and_needs_no_compiler(bundle):
    slicewright_command("plan", bundle, "--pin", "*=ort", "--pin", "conv0=cpu", "--save")
    before = contents(bundle)
    script = "import sys; sys.modules.update(tvm=None, xgboost=None)\n"
    script += "from slicewright.__main__ import main; main()"
    subprocess.run([sys.executable, "-c", script, "profile", bundle], check=True, capture_output=True)
    changed = {name for name, content in contents(bundle).items() if content != before[name]}
    assert changed == {"plan.json", "profile.json", "report.html"}
    assert placed(bundle) == ["cpu", "ort"]


def test_a_platform_file_brings_energy_and_limits(bundle, tmp_path):
    before = contents(bundle)
    refusal = slicewright_command("profile", bundle, "--objective", "energy")
    assert refusal.code == 1 and "--platform" in refusal.stderr and contents(bundle) == before
    platform = tmp_path / "platform.toml"
    platform.write_text("[processors.cpu]\nwatts = 1e6\n[processors.ort]\nwatts = 1")
    result = slicewright_command("profile", bundle, "--objective", "energy", "--platform", platform)
    assert "from declared power" in result.stdout and placed(bundle) == ["ort"]


@pytest.mark.parametrize("seconds", ["-1", "nan", "inf"])
def test_a_senseless_duration_is_refused(bundle, seconds):
    assert (
        "--seconds must be from 0 to" in slicewright_command("profile", bundle, "--seconds", seconds).stderr
    )


def test_a_full_disk_leaves_the_bundle_as_it_was(bundle, monkeypatch):
    before, room = contents(bundle), [True, True]

    def fsync(descriptor):
        if not (room and room.pop()):
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    assert "keeps its plan" in slicewright_command("plan", bundle, "--pin", "*=ort", "--save").stderr
    assert contents(bundle) == before


def test_a_bundle_for_other_cores_is_not_profiled_here(tmp_path, monkeypatch):
    bundle = slicewright.compile(skipping_network(), f"cpu@{CORES[0]}", tmp_path / "bundle")
    before = contents(bundle)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {CORES[0] + 1})
    assert "machine that it is for" in slicewright_command("profile", bundle).stderr
    assert contents(bundle) == before


def test_sizes_that_depend_on_data_are_those_seen(tmp_path):
    nodes = [node("Relu", "x", "a"), node("NonZero", "a", "where"), node("Cast", "where", "y", to=1)]
    inputs = {"x": np.array([1, -1, 2, 3], np.float32)}
    bundle = slicewright.compile(make_model(nodes, inputs), "cpu", tmp_path / "b", sample_inputs=inputs)
    profile = Profile.read(bundle / "profile.json")
    assert profile.model.tensor_bytes["y"] == 3 * 4
    assert profile.processor("ort").levels[0].seconds[0] is None  # not asked for, so it gets no native layer
    assert placed(bundle) == ["cpu", "ort", "cpu"]


def test_inputs_that_cannot_be_made_up_are_asked_for(tmp_path):
    inputs = {"x": np.ones(6, np.float32), "shape": np.array([2, 3])}
    model = make_model([node("Reshape", "x shape", "y")], inputs)
    bundle = slicewright.compile(model, "ort", tmp_path / "b", sample_inputs=inputs)
    assert "--sample-inputs" in slicewright_command("profile", bundle).stderr
    np.savez(tmp_path / "in.npz", **inputs)
    assert slicewright_command("profile", bundle, "--sample-inputs", tmp_path / "in.npz").code == 0


@pytest.mark.parametrize("faulty", [False, True])
def test_a_processor_that_was_absent_is_checked_and_brought_in(tmp_path, monkeypatch, faulty):
    targets = [replace(one, present=one.kind == "ort") for one in resolve_targets("cpu,ort")]
    monkeypatch.setattr(api, "resolve_targets", lambda *_: targets)
    bundle = slicewright.compile(skipping_network(), output=tmp_path / "bundle")
    assert not Profile.read(bundle / "profile.json").processor("cpu").levels
    plain_run, plain_outputs = Workspace.run, Workspace.outputs

    def run(workspace, processor, *arguments):
        workspace.ran_on = {processor.name, *getattr(workspace, "ran_on", ())}
        return plain_run(workspace, processor, *arguments)

    def outputs(workspace):
        error = faulty and "cpu" in workspace.ran_on
        return {name: value + error for name, value in plain_outputs(workspace).items()}

    monkeypatch.setattr(Workspace, "run", run)
    monkeypatch.setattr(Workspace, "outputs", outputs)
    printed = slicewright_command("profile", bundle).stdout
    assert ("its results are not those of ort" in printed) == faulty
    assert bool(Profile.read(bundle / "profile.json").processor("cpu").levels) != faulty
