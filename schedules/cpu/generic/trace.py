"""Follows an output element back to the loads that it needs, in boxes where every address is linear.

Concatenation and padding make separate boxes, and a reshape splits loops, so no loop divides or branches.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from slicewright.schedules.cpu.generic.affine import Affine, Loop, Refine
from slicewright.schedules.operators import tensors
from slicewright.schedules.operators.functions import Value
from slicewright.schedules.operators.tensors import Combiner, Tensor
from slicewright.schedules.sizes import Size, Undecided, surely
from slicewright.schedules.workloads import Shape, View

Index = tuple[Affine, ...]
# These pass an index on whole, even along axes of extent 1, so a reduction behind them can use its loops.
TRANSPARENT = (tensors.Map, tensors.Reduced, tensors.Stored)


@dataclass(frozen=True)
class Location:
    """A tensor in an operand, or with `operand` None in the kernel's temporary."""

    operand: int | None
    view: View
    offset: int = 0  # in elements

    def address(self, index: Sequence[Affine]) -> Affine:
        axes = zip(index, self.view.shape, self.view.strides, strict=True)
        return sum((i * stride for i, extent, stride in axes if extent != 1), Affine(self.offset))


@dataclass(frozen=True, eq=False)
class Term:
    """An expression for one element."""

    dtype: str
    arguments: tuple["Term", ...]


@dataclass(frozen=True, eq=False)
class Constant(Term):
    value: float


@dataclass(frozen=True, eq=False)
class Counter(Term):
    address: Affine


@dataclass(frozen=True, eq=False)
class Load(Term):
    """Reads at `address` plus each argument times its stride."""

    operand: int | None
    address: Affine
    strides: Shape = ()


@dataclass(frozen=True, eq=False)
class Apply(Term):
    function: Callable[..., Value]
    cost: int


@dataclass(frozen=True, eq=False)
class Save(Term):
    """Its argument, which it also stores at `address`."""

    operand: int | None
    address: Affine


@dataclass(frozen=True, eq=False)
class Check(Term):
    extent: int


@dataclass(frozen=True, eq=False)
class Fold(Term):
    """Combines its argument over the box's `folded` loops."""

    combiner: Combiner


@dataclass(frozen=True)
class Box:
    """Stores `value` at `address` for every step of `loops`."""

    loops: tuple[Loop, ...]
    folded: frozenset[Loop]
    place: Location
    address: Affine
    value: Term


class TooManyBoxes(Exception):
    """Storing some intermediate tensor would keep the addresses linear."""


def terms_of(roots: Iterable[Term]) -> list[Term]:
    """Every term once, after its arguments."""
    ordered: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in ordered:
            for argument in term.arguments:
                visit(argument)
            ordered[term] = None

    for root in roots:
        visit(root)
    return list(ordered)


def trace(
    tensor: Tensor,
    place: Location,
    shape: Shape,
    axes: Shape,
    places: Mapping[Tensor, Location],
    saved: Mapping[Tensor, Location],
    limit: int,
) -> list[Box]:
    """Boxes that write `tensor` to `place`, looping over `shape`, of which reductions run over `axes`.

    They store the elements of the `saved` tensors that they compute on the way.
    """
    boxes: list[Box] = []
    pending = [tuple(Affine.counting(extent) for extent in shape)]
    while pending:
        if len(boxes) + len(pending) > limit:
            raise TooManyBoxes
        index = _renew(pending.pop())
        try:
            value = _Tracer(places, saved).element(tensor, index)
            address = place.address(_reshaped(index, tensor.shape, place.view.shape))
        except Refine as finer:
            if len(finer.values) > 1 and any(finer.loop in index[axis].steps for axis in axes):
                raise TooManyBoxes from None  # a reduction needs its whole row in one box
            pending += [tuple(i.substitute(finer.loop, v) for i in index) for v in reversed(finer.values)]
        except Undecided:
            raise TooManyBoxes from None
        else:
            loops = tuple(loop for i in index for loop in i.steps)
            folded = frozenset(loop for axis in axes for loop in index[axis].steps)
            boxes.append(Box(loops, folded, place, address, value))
    return boxes


def _renew(index: Index) -> Index:
    """Boxes cut from one another must not share loops."""
    return tuple(Affine(i.offset, {Loop(loop.extent): step for loop, step in i.steps.items()}) for i in index)


def _broadcast(index: Index, shape: Shape) -> Index:
    return tuple(i if extent != 1 else Affine() for i, extent in zip(index, shape, strict=True))


def _reshaped(index: Index, shape: Shape, wanted: Shape) -> Index:
    flat = Affine()
    for i, extent in zip(_broadcast(index, shape), shape, strict=True):
        flat = flat * extent + i
    result = []
    for extent in reversed(wanted):
        flat, rest = flat.divide(extent)
        result.append(rest)
    return tuple(reversed(result))


class _Tracer:
    def __init__(self, places: Mapping[Tensor, Location], saved: Mapping[Tensor, Location]) -> None:
        self._places, self._saved = places, saved
        self._known: dict[tuple[Tensor, Index], Term] = {}

    def element(self, tensor: Tensor, index: Index) -> Term:
        if tensor in self._places or not isinstance(tensor, TRANSPARENT):
            index = _broadcast(index, tensor.shape)
        if (tensor, index) not in self._known:
            term = self._trace(tensor, index)
            if place := self._saved.get(tensor):
                term = Save(term.dtype, (term,), place.operand, place.address(index))
            self._known[tensor, index] = term
        return self._known[tensor, index]

    def _trace(self, tensor: Tensor, index: Index) -> Term:
        if place := self._places.get(tensor):
            return Load(tensor.dtype, (), place.operand, place.address(index))
        match tensor:
            case tensors.Fill():
                return Constant(tensor.dtype, (), tensor.value)
            case tensors.Position():
                return Counter(tensor.dtype, (), index[tensor.axis])
            case tensors.Map():
                arguments = tuple(self.element(source, index) for source in tensor.sources)
                return Apply(tensor.dtype, arguments, tensor.function, tensor.cost)
            case tensors.Reduced():
                return Fold(tensor.dtype, (self.element(tensor.source, index),), tensor.combiner)
            case tensors.Checked():
                return Check(tensor.dtype, (self.element(tensor.source, index),), tensor.extent)
            case tensors.Stored():
                return self.element(tensor.source, index)
            case tensors.Reshaped():
                return self.element(tensor.source, _reshaped(index, tensor.shape, tensor.source.shape))
            case tensors.Strided():
                at = tuple(index[axis] * step + start for axis, start, step in tensor.reads)
                return self.element(tensor.source, at)
            case tensors.Joined():
                return self._joined(tensor, index)
            case tensors.Taken():
                return self._taken(tensor, index)
        raise TypeError(tensor)

    def _joined(self, tensor: tensors.Joined, index: Index) -> Term:
        axis, at = tensor.axis, index[tensor.axis]
        left = tensor.shape[axis]
        for source in tensor.sources:
            extent = source.shape[axis]
            if extent == left or surely(at.high < extent):
                return self.element(source, (*index[:axis], at, *index[axis + 1 :]))
            if not surely(at.low >= extent):
                if not at.is_open and not isinstance(extent, Size):
                    raise at.crossing(extent)
                if (at.offset, [(loop.extent, step) for loop, step in at.steps.items()]) != (0, [(left, 1)]):
                    raise Undecided("an index runs over a part of an open concatenation")
                raise Refine.cut(at.coarsest(), extent)
            at, left = at + -extent, left - extent
        raise IndexError("an index lies past the end of a concatenation")

    def _taken(self, tensor: tensors.Taken, index: Index) -> Term:
        place = self._places[tensor.source]
        address = place.address([index[read] if isinstance(read, int) else Affine() for read in tensor.reads])
        chosen = [
            (r, s) for r, s in zip(tensor.reads, place.view.strides, strict=True) if isinstance(r, Tensor)
        ]
        arguments = tuple(self.element(read, index) for read, _ in chosen)
        return Load(tensor.dtype, arguments, place.operand, address, tuple(stride for _, stride in chosen))
