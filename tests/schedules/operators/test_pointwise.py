import numpy as np
import pytest
from onnx import TensorProto
from support.operators import Case, Known, Node, check, floats, ints, is_native, rand, run_generic

X = rand(2, 19, 3, 5) * 3
Y = rand(19, 1, 5, seed=1)
UNARY = (
    "Neg Abs Sign Reciprocal Sqrt Floor Ceil Round Exp Log Erf Sin Cos Tanh Relu Sigmoid Softplus Softsign"
)
ACTIVATIONS = "LeakyRelu ThresholdedRelu Elu Celu Selu HardSigmoid HardSwish Gelu Mish"
COMPARISONS = ["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"]


@pytest.mark.parametrize("ops", [UNARY, ACTIVATIONS])
def test_unary_operators_and_nan(ops):
    x = X.copy()
    x.flat[:6] = [np.nan, 0, 0.5, 1.5, 2.5, -1]
    check(*(Node(op, x) for op in ops.split()))


def test_attributes():
    check(
        *(Node(op, X, alpha=0.3) for op in ["LeakyRelu", "ThresholdedRelu", "Elu", "Celu", "Selu"]),
        Node("HardSigmoid", X, alpha=0.3, beta=0.1),
        Node("Gelu", X, approximate="tanh"),
        Node("Clip", X, None, Known(np.float32(1))),
        Node("Clip", X, Known(np.float32(2)), Known(np.float32(1))),
    )
    check(Node("Clip", X, min=0.0, max=6.0), opset=9)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint8"])
def test_arithmetic_broadcasts(dtype):
    a, b = rand(2, 19, 3, 5, dtype=dtype), rand(19, 1, 5, dtype=dtype)
    b[b == 0] = 1
    a[0, :, 0] = b[:, 0]
    check(
        *(Node(op, a, b) for op in ["Add", "Sub", "Mul", "Div", "Max", "Min", *COMPARISONS]), Node("Abs", a)
    )


def test_several_operands_and_nan():
    y = Y.copy()
    y[3] = np.nan
    check(*(Node(op, X, y, rand(5)) for op in ["Sum", "Max", "Min"]), Node("Mean", X, X), Node("PRelu", X, y))


def test_logic_and_where():
    a, b = rand(3, 21, dtype="bool"), rand(21, dtype="bool")
    x = np.where(a, np.float32(np.inf), np.where(b, np.nan, -np.inf).astype("f"))
    logic = [Node(op, a, b) for op in ["And", "Or", "Xor", "Equal"]]
    tests = [Node("IsNaN", x), Node("IsInf", x), Node("IsInf", x, detect_negative=0)]
    check(*logic, *tests, Node("Where", Node("Not", b), x, rand(3, 1)))


def test_integer_operators():
    a, b = rand(4, 21, dtype="int32"), rand(21, dtype="int32") | 1
    bitwise = [Node(f"Bitwise{op}", a, b) for op in ["And", "Or", "Xor"]]
    clip = Node("Clip", a, Known(np.int32(-3)))
    check(
        Node("Mod", a, b), Node("Mod", a, b, fmod=1), *bitwise, Node("BitwiseNot", a), Node("Sign", a), clip
    )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integer_division_never_traps(dtype):
    one = np.ones(3, dtype)
    generic, _, _ = Case(Node("Div", one, one + 1)).prepare()
    lowest = np.iinfo(dtype).min
    (result,) = run_generic(generic, [np.array([7, lowest, -7], dtype), np.array([0, -1, 2], dtype)])
    assert result.tolist() == [0, lowest, -3]


def test_power():
    constant = [Node("Pow", X, floats(exponent)) for exponent in [0, 2, 3, -1, 0.5, -0.75, 2.2, 11]]
    y = np.round(Y * 4) / 2
    check(*constant, Node("Pow", X, y), Node("Pow", X, ints(2)), Node("Pow", rand(9, dtype="int64"), ints(3)))


@pytest.mark.parametrize("source", ["float32", "float64", "float16", "int64", "uint8", "bool"])
def test_cast(source):
    x = rand(3, 21, dtype=source) * (30 if "float" in source else True)
    targets = ["FLOAT", "DOUBLE", "FLOAT16", "INT64", "INT32", "INT8", "BOOL"]
    check(*(Node("Cast", x, to=getattr(TensorProto, to)) for to in targets), tolerance=0)


def test_batch_normalization_and_excitation():
    scale, bias, mean = (Known(rand(19, seed=seed)) for seed in range(3))
    normal = Node("BatchNormalization", X, scale, bias, mean, Known(rand(19) ** 2 + 0.1), epsilon=1e-3)
    check(Node("Mul", Node("Relu", normal), Node("Sigmoid", rand(2, 19, 1, 1))))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_quantization(dtype):
    scales, zeros = Known(np.abs(rand(19)) / 20 + 0.01), Known(rand(19, dtype=dtype))
    by_channel = Node("QuantizeLinear", X, scales, zeros)
    whole = Node("QuantizeLinear", np.round(X * 8) / 8, Known(np.float32(0.25)))
    check(by_channel, whole, Node("DequantizeLinear", by_channel, scales, zeros), tolerance=0)


def test_long_chains_and_many_tasks():
    x = rand(1, 20, 64, 65)
    value = x
    for _ in range(30):
        value = Node("Add", Node("Mul", value, floats(0.5)), x)
    check(value)


def test_doubtful_types_are_not_native():
    assert not is_native(Node("Exp", rand(3, dtype="float64")))
    assert not is_native(Node("Add", rand(3, dtype="float16"), rand(3, dtype="float16")))
    assert not is_native(Node("Relu", rand(0, 3)))
