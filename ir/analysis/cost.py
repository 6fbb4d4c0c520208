"""The cost model: estimates of sizes and of work, in vector additions on one element."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from jitfront.ir import ops
from jitfront.ir.arrays import underlying
from jitfront.ir.fold import is_short_strict_power, is_small_exponent
from jitfront.ir.graph import Constant, Graph, Op, Region, Value
from jitfront.ir.structure import inputs_of, is_check, statements

UNKNOWN_SIZE = 1000.0
ABOUT_ONCE = 1.25  # evaluations per element

LONG_WORK = 1 << 33  # about half a second, for which Ctrl-C may have to wait

_EXPENSIVE = 20  # an operation, or a whole nested reduction, that is never worth repeating
_FILLS_VECTORS = 8  # elements
_WITHOUT_VECTORS = 4  # how much longer an operation takes outside a kernel
_MULTIPLIED_OUT = 4  # a power or a division that becomes a few products
_ENDLESS = 1 << 40
_FREE = (ops.Yield, ops.Stretch, ops.Broadcast, ops.Bounded, ops.Complex)


def likely_size(rank: int) -> float:
    """Of an axis of an array of which nothing else is known. More axes do not make an array larger than a matrix."""
    return round(UNKNOWN_SIZE ** (2 / rank)) if rank > 2 else UNKNOWN_SIZE


def scalar_cost(op: Op) -> int:
    """Of an operation with no region."""
    if isinstance(op, ops.WideWord):
        return ops.ELEMENTWISE["remainder"].cost if op.operator in ("floordiv", "mod") else len(op.words)
    return ops.ELEMENTWISE[op.function].cost if isinstance(op, ops.Elementwise) else 1


def is_costly(op: Op) -> bool:
    """Whether computing it again costs more than loading it."""
    return isinstance(op, ops.Reduce) or scalar_cost(op) > 1


def is_expensive(op: Op) -> bool:
    """Whether it is a math function."""
    return isinstance(op, ops.Elementwise) and scalar_cost(op) >= _EXPENSIVE and op.left.scalar_type.kind == "f"


def kernel_cost(op: Op) -> int:
    """Of an operation inside a kernel, whose formulas make use of constant operands."""
    if not isinstance(op, ops.Elementwise):
        return 1
    usual = scalar_cost(op)
    if usual > _MULTIPLIED_OUT and _is_multiplied_out(op):
        return _MULTIPLIED_OUT
    is_product = ops.STRICT.get(op.function, op.function) in ("multiply", "divide")
    return usual * (3 if is_product and op.left.scalar_type.kind == "c" else 1)


def has_vector_form(op: Op) -> bool:
    """Whether all lanes are computed at once."""
    if not isinstance(op, ops.Elementwise) or _is_multiplied_out(op):
        return not isinstance(op, ops.WideWord)
    if op.function in ops.STRICT:
        return ops.STRICT[op.function] in ("multiply", "divide", "square", "hypot")
    if op.function in ("multiply_overflows", "erfc", "nextafter"):
        return False
    is_cheap = scalar_cost(op) <= ops.ELEMENTWISE["sqrt"].cost
    is_real = op.left.scalar_type.kind == "f"
    return is_cheap or is_real or op.function in ("exp", "log", "floor_divide", "remainder")


def _is_multiplied_out(op: ops.Elementwise) -> bool:
    """Whether a constant operand turns a power or an integer division into a few cheap instructions."""
    last = op.inputs[-1]
    if not isinstance(last, Constant):
        return False
    type = last.scalar_type
    if op.function == "strict_power":
        return is_short_strict_power(last.value)
    if op.function == "power":
        return type.is_integer or (is_small_exponent(last.value) if type.kind == "f" else last.value in (1, 2, 3))
    divides = type.is_integer and op.function in ("floor_divide", "remainder", "fmod")
    return divides and (type.itemsize < 8 or last.value.bit_count() == 1)


def _divides_by_constant(op: Op) -> bool:
    """Such index arithmetic is cheap unless it may be negative, and must not keep a map from being fused."""
    division = ops.computing(op.result, "floor_divide", "remainder")
    return division is not None and isinstance(division.right, Constant) and op.result.low >= 0


class Work:
    """What one element of a kernel takes, with the maps that only it reads fused in."""

    def __init__(self) -> None:
        self.cost, self.expensive, self.reduces = 0.0, False, False
        self.sources: dict[Value, bool] = {}  # the arrays read; True if only at the element's index
        self.streams: set[Value] = set()  # those that are about as large as the kernel

    @property
    def trivial(self) -> bool:
        """Whether it costs no more than loading the element would."""
        return not self.sources and self.cost <= 3


class CostModel:
    def __init__(self, graph: Graph) -> None:
        self.users: dict[Value, list[Op]] = {}  # of each map: the statements, once per use
        self.work: dict[Op, Work] = {}
        self.absorbed: set[Op] = set()  # the maps that are counted in the work of their only user
        self._sizes: dict[Value, float] = {}
        kernels = []
        for statement in statements(graph.body):
            operands = statement.operands
            if statement.region is not None and isinstance(statement, ops.Kernel):
                kernels.append(statement)
                operands = inputs_of(statement)
            for operand in operands:
                if type(operand.op) is ops.Map:
                    self.users[operand].append(statement)
            if type(statement) is ops.Map:
                self.users[statement.result] = []
        for kernel in kernels:
            if isinstance(kernel, (ops.Map, ops.Reduce)):
                self.work[kernel] = Work()
                self._add(self.work[kernel], kernel, kernel, 1)

    def elements(self, sizes: Sequence[Value]) -> float:
        return math.prod([max(self.size(size), 1) for size in sizes])

    def size(self, value: Value, depth: int = 12) -> float:
        """A likely value, such that `n - 2` is near `n`, and `n + m` and `n * m` are not."""
        if isinstance(value, Constant):
            return value.low
        if value in self._sizes:
            return self._sizes[value]
        if dim := value.made_by(ops.Dim):
            return min(likely_size(dim.array.array_type.rank), value.high)
        size = UNKNOWN_SIZE
        if depth and (bound := value.made_by(ops.Bounded)):
            size = self.size(bound.value, depth - 1)
        elif depth and (op := ops.computing(value, "add", "subtract", "multiply", "floor_divide", "maximum")):
            a, b = self.size(op.left, depth - 1), self.size(op.right, depth - 1)
            results = {"add": a + b, "subtract": a - b, "multiply": a * b, "floor_divide": a / max(b, 1)}
            size = results.get(op.function, max(a, b))
        size = size if size > UNKNOWN_SIZE / 100 else UNKNOWN_SIZE / 2  # `n - i` is not small for all we know
        return self._sizes.setdefault(value, min(size, value.high))

    def has_long_reduction(self, kernel: ops.Kernel) -> bool:
        return any(isinstance(op, ops.Reduce) and self.elements(op.sizes) >= _FILLS_VECTORS for op in kernel.body.ops)

    def _add(self, work: Work, kernel: ops.Kernel, owner: ops.Kernel, times: float) -> None:
        """Count the region of `owner`, which runs `times` per element of `kernel`."""
        for op in owner.body.ops:
            if isinstance(op, ops.Load):
                self._add_load(work, kernel, op, times)
            elif isinstance(op, ops.Reduce):
                before, iterations = work.cost, times * self.elements(op.sizes)
                self._add(work, kernel, op, iterations)
                work.cost += iterations
                work.reduces = True
                work.expensive |= work.cost - before >= _EXPENSIVE
            elif not isinstance(op, _FREE) and op.result.affine is None:  # index arithmetic ends up in addresses
                cost = _MULTIPLIED_OUT if _divides_by_constant(op) else kernel_cost(op)
                work.cost += times * cost
                work.expensive |= cost >= _EXPENSIVE

    def _add_load(self, work: Work, kernel: ops.Kernel, load: ops.Load, times: float) -> None:
        array, indices = load.array, load.indices
        sizes, arguments = kernel.sizes, kernel.body.arguments
        aligned = [unstretched(index) for index in indices] == arguments
        producer = array.made_by(ops.Map)
        if (
            producer
            and len(self.users[array]) == 1
            and times * self.elements(sizes) <= ABOUT_ONCE * self.elements(producer.sizes)
        ):
            inner = self.work[producer]
            self.absorbed.add(producer)
            work.cost += times * inner.cost
            work.expensive |= inner.expensive
            work.reduces |= inner.reduces
            work.streams |= inner.streams
            for source, was_aligned in inner.sources.items():
                work.sources[source] = work.sources.get(source, True) and aligned and was_aligned
            return
        source = underlying(array)
        work.cost += times
        work.sources[source] = work.sources.get(source, True) and aligned
        if sum(not isinstance(index, Constant) for index in indices) >= sum(size.high > 1 for size in sizes):
            work.streams.add(source)


def most_work(op: Op) -> int:
    """A bound on what a statement does."""
    if op.region is None:
        return scalar_cost(op)
    work = sum(map(most_work, op.region.ops)) * math.prod(size.high for size in repeats(op))
    return _ENDLESS if isinstance(op, ops.Loop) else min(work, _ENDLESS)


def iteration_work(loop: ops.For) -> dict[tuple[Value | None, ...], int]:
    """The work of an iteration, as a sum of costs times sizes. None is a size that is not known before the loop."""
    first_inside = loop.index.serial
    costs: dict[tuple[Value | None, ...], int] = Counter()

    def outside(size: Value) -> Value | None:
        if size.serial < first_inside:
            return size
        if op := ops.computing(size, "minimum"):
            return outside(op.left)
        step = ops.computing(size, "maximum", "add", "subtract") or size.made_by(ops.Bounded)
        variable = [x for x in step.operands if not isinstance(x, Constant)] if step else []
        return outside(variable[0]) if len(variable) == 1 else None

    def count(region: Region, sizes: tuple[Value | None, ...]) -> None:
        for op in region.ops:
            if op.region is None:
                costs[sizes] += scalar_cost(op) * (1 if region in kernels else _WITHOUT_VECTORS)
            elif not is_check(op):
                count(op.region, (*sizes, *([None] if isinstance(op, ops.Loop) else map(outside, repeats(op)))))

    kernels = {op.region for op in loop.body.walk() if isinstance(op, ops.Kernel)}
    count(loop.body, ())
    return costs


def repeats(op: Op) -> Sequence[Value]:
    """The sizes that say how often its region runs."""
    return [op.count] if isinstance(op, ops.For) else op.sizes if isinstance(op, ops.Kernel) else ()


def unstretched(index: Value) -> Value:
    """The index as it is unless an axis of unknown size turns out to be broadcast."""
    while op := index.made_by(ops.Stretch):
        index = op.index
    return index
