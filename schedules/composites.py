"""Workloads that stand for several layers. A back end has a kernel for one, or else runs its parts."""

from dataclasses import dataclass

from slicewright.schedules.workloads import Epilogue, OperandTypes, Operation, Shape, View


@dataclass(frozen=True)
class PooledConv:
    """Parts: a convolution, and the 2x2 maximum of its output, which nothing else reads."""


@dataclass(frozen=True)
class NormalisedConv:
    """Parts: a convolution, its InstanceNormalization and, if it has any operations, the activation."""

    epsilon: float
    parameters: tuple[int, int]  # where the scale and shift are among the normalisation's inputs
    activation: Epilogue


@dataclass(frozen=True)
class NormalisedSum:
    """Parts: a generic layer that ends in an Add, and the layer norm of that sum. Others may read the sum."""


@dataclass(frozen=True)
class ExpandedDepthwise:
    """Parts: a pointwise convolution, a depthwise one of its output and, perhaps, a pointwise one of that."""


@dataclass(frozen=True)
class GatedConv:
    """Parts: the product of one image and a factor for each channel, and a pointwise convolution of that."""

    image: int  # where it is among the product's inputs


@dataclass(frozen=True)
class Matrices:
    """An operand of attention, with a matrix for each head of each sample.

    Operands may factor that count differently, as grouped heads do. All walk it in row-major order.
    """

    position: int  # among the composite's inputs
    batch: Shape  # the tensor's leading axes broadcast to this
    transposed: bool = False  # whether the tensor's last two axes are the other way round

    def view(self, tensor: View) -> View:
        """With the axes `batch`, rows and columns. An axis that broadcasts has a stride of 0."""
        missing = len(self.batch) + 2 - len(tensor.shape)
        shape = (1,) * missing + tensor.shape
        strides = [0] * missing + [x * (n != 1) for n, x in zip(tensor.shape, tensor.strides, strict=True)]
        rows, columns = (-1, -2) if self.transposed else (-2, -1)
        return View(
            (*self.batch, shape[rows], shape[columns]),
            (*strides[:-2], strides[rows], strides[columns]),
            tensor.dtype,
        )


@dataclass(frozen=True)
class Triangle:
    """A causal mask, which takes no memory: `seen` where key <= query + `offset`, and else `hidden`."""

    offset: int
    seen: float
    hidden: float
    dtype: str


@dataclass(frozen=True)
class Attention:
    """Softmax(modified(`scale` * queries @ keys.T)) @ values, in float32. The scores are never stored.

    Masks, biases and caps are elementwise `operations`. Value 0 is the score, `operands` follow, and then
    each operation's output. Rows of an operand go with queries, and columns with keys.
    Parts: the two products, and the generic layers before, between and after them.
    """

    queries: Matrices  # a row for each query
    keys: Matrices  # a row for each key
    values: Matrices  # a row for each key
    scale: float = 1.0
    operands: tuple[Matrices | Triangle, ...] = ()
    operations: tuple[Operation, ...] = ()
    result: int = 0  # the value that the softmax takes
    rising: bool = True  # whether that never falls as the score grows, so that a bound passes through
    dropped: int | None = None  # a bool value; a query for which it holds at every key gets weights of 0
    drops_nan: bool = False  # whether a query whose weights are NaN gets weights of 0


@dataclass(frozen=True)
class Quantised:
    """A product or a pooling of 8-bit tensors.

    Parts: a DequantizeLinear for each run-time operand, the layer in float32, and the elementwise layers
    after it, QuantizeLinear and DequantizeLinear among them.
    """

    types: OperandTypes


Composite = (
    Quantised | PooledConv | ExpandedDepthwise | GatedConv | NormalisedConv | NormalisedSum | Attention
)
