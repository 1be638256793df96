"""Properties of the generated code, which its results do not show."""

import pickle
import re

import pytest
from support.operators import Case, Known, Node, floats, ints, make_kernel, rand

from slicewright.schedules.cpu.codegen import generate
from slicewright.targets.cpu import INSTRUCTION_SETS

CHANNELS_LAST = ("last", "last")


def source(result, isa="avx512", layouts=CHANNELS_LAST, form="ll"):
    isa = INSTRUCTION_SETS[isa]
    kernel = make_kernel(Case(result).prepare()[0], layouts, isa)
    return [generate(stage.define(), "stage", isa).inspect_source(form) for stage in kernel.stages()]


@pytest.mark.parametrize("isa", INSTRUCTION_SETS)
def test_functions_call_no_library(isa):
    x = rand(1, 40, 3, 3)
    for op in ["Exp", "Log", "Erf", "Tanh", "Gelu", "Sin", "Softplus", "Round", "Sqrt", "Softmax"]:
        x = Node(op, x)
    half = Node("Cast", Node("Pow", x, floats(0.3)), to=10)
    for assembly in source(half, isa, form="asm"):
        assert not re.search(r"^\s+(callq?|bl)\s", assembly, re.MULTILINE)


@pytest.mark.parametrize("sliced", [False, True], ids=["alike", "one half is part of a wider tensor"])
def test_a_channel_shuffle_is_one_pass_of_whole_vectors(sliced):
    kept = Node("Slice", rand(1, 116, 7, 7), ints(0), ints(58), ints(1)) if sliced else rand(1, 58, 7, 7)
    joined = Node("Concat", kept, rand(1, 58, 7, 7, seed=1), axis=1)
    swapped = Node("Transpose", Node("Reshape", joined, ints(1, 2, 58, 7, 7)), perm=[0, 2, 1, 3, 4])
    (code,) = source(Node("Reshape", swapped, ints(1, 116, 7, 7)))
    assert set(re.findall(r"(?:load|store) (<\d+ x float>|float)", code)) == {"<16 x float>"}
    assert "scatter" not in code


def test_a_layout_conversion_moves_whole_vectors():
    (code,) = source(Node("Identity", rand(1, 37, 9, 9)), layouts=("dense", "gapped"))
    assert set(re.findall(r"(?:load|store) (<\d+ x float>|float)", code)) == {"<16 x float>"}


def test_large_kernels_have_tasks_for_every_thread_and_can_be_pickled():
    generic = Case(Node("Mul", rand(1, 64, 56, 56), Known(rand(64, 1, 1)))).prepare()[0]
    kernel = make_kernel(generic, CHANNELS_LAST, threads=4)
    assert kernel.stages()[0].tasks == 4
    assert pickle.loads(pickle.dumps(kernel)) == kernel
