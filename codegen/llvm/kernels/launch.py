"""Runs a planned kernel from its host: directly or in chunks on threads, into its destination or into scratch."""

from __future__ import annotations

from collections.abc import Mapping

from jitfront.codegen.llvm.arithmetic.lanes import Site
from jitfront.codegen.llvm.emit import NULL, Function, Strided, Val, integer
from jitfront.codegen.llvm.kernels.covering import FRAME
from jitfront.codegen.llvm.kernels.loops import outline
from jitfront.codegen.llvm.kernels.nest import Nest, State
from jitfront.codegen.llvm.kernels.overlap import may_write_directly
from jitfront.codegen.llvm.kernels.plan import Linear, Plan, dense_strides
from jitfront.codegen.llvm.kernels.schedule import JAM, Schedule
from jitfront.codegen.llvm.kernels.strips import strip_width
from jitfront.codegen.llvm.kernels.totals import Total, keeps_order
from jitfront.codegen.llvm.kernels.words import ONE, TRUE, ZERO, Words
from jitfront.codegen.llvm.scalars import load_number, store_number
from jitfront.codegen.remarks import remark
from jitfront.codegen.runtime.pool import SHARED_FROM
from jitfront.ir.analysis.cost import LONG_WORK
from jitfront.ir.graph import Value
from jitfront.ir.types import ArrayType, c_order

CHUNK_WORK = 1 << 15
_MOST_CHUNKS, _MOST_LONG_CHUNKS = 128, 1 << 20  # of a reduction, which keeps a result for each
_ENOUGH_CHUNKS = 16  # an axis that gives as many is split, whatever the axes inside it would give
_VECTOR_GRAIN = 64  # a multiple of every vector width
_STRIP_ROWS = 16  # in a chunk, to find a strip in the cache
_PIECES = 4  # per thread; but a streamed reduction wants rows as long as they can be

Arguments = Mapping[Val, Val]
"""The value of each stand-in: an argument of the kernel that differs from one call of it to another."""


def _stand_in(type: str, name: str) -> Val:
    return Val(type, f"%{name}")


_RESULT, _DATA = _stand_in("ptr", "result"), _stand_in("ptr", "data")


class Launch:
    def __init__(self, plan: Plan, nest: Nest) -> None:
        self.plan, self.nest, self.host, self.function = plan, nest, plan.host, nest.function
        self.axes = plan.axes[plan.kernel]
        self.work, most_work = plan.work()
        self.may_be_long = most_work >= LONG_WORK
        self.direct = may_write_directly(plan, nest)
        if plan.kernel.name == "fill" and self.may_be_long and any(op.name == "reduce" for op in plan.ops):
            # Ctrl-C has to wait for a direct `fill`, so long reductions go into scratch.
            self.direct = nest.words.all([self.direct, nest.words.less(self.work, LONG_WORK)])
        self.destination = self._free_destination() if self.direct != TRUE else None
        self.schedule = Schedule(plan)
        self.strip = strip_width(self.schedule)
        self.in_order = keeps_order(plan.kernel)  # then each chunk goes on from the result so far
        splits = self.may_be_long if self.in_order else most_work >= SHARED_FROM
        self.grains = self._grains() if splits else {}
        self.ranges = {
            axis: (_stand_in("i64", f"start{place}"), _stand_in("i64", f"stop{place}"))
            for place, axis in enumerate(self.grains)
        }
        result = _RESULT if plan.destination is None else None
        self.kernel = outline(self.schedule, self.ranges, self.strip, result, may_inline=most_work < 2 * CHUNK_WORK)
        self.uses_pool = bool(self.grains) or FRAME in self.kernel.arguments
        remark(plan.kernel, threads=bool(self.grains) and not self.in_order and self.host.target.parallel)

    def run(self, result: Val | None) -> None:
        """`result` is where a `reduce` leaves its value."""
        if result is not None:
            self._run({_RESULT: result})
        elif (destination := self.destination) is None:
            self._run({})
        else:
            self.nest.choose(
                self.direct, lambda: self._run(self._aimed_at(destination)), lambda: self._through_scratch(destination)
            )

    # Overlap

    def _free_destination(self) -> Strided:
        """Let each call say where the kernel stores, and return where it would have."""
        access, words = self.plan.destination, self.nest.words
        assert access is not None
        terms, offset, constant = access.address
        data = self.function.offset(access.data, words.add(offset, constant))
        strides = tuple(terms.get(axis, ZERO) for axis in self.axes)
        free = {axis: _stand_in("i64", f"stride{place}") for place, axis in enumerate(self.axes)}
        if self.axes and strides[-1].number == access.element.itemsize:
            free[self.axes[-1]] = strides[-1]
        elif self.axes and strides[-1].number is not None:
            access.along_rows = set()
        access.data, access.address = _DATA, Linear(free)
        return Strided(data, tuple(self.plan.size[axis] for axis in self.axes), strides)

    def _aimed_at(self, array: Strided) -> Arguments:
        assert self.plan.destination is not None
        return {_DATA: array.data, **dict(zip(self.plan.destination.address.terms.values(), array.strides))}

    def _through_scratch(self, destination: Strided) -> State:
        assert self.plan.destination is not None
        words, element, sizes = self.nest.words, self.plan.destination.element, destination.sizes
        padded = list(sizes)
        if self.schedule.bypasses_cache:  # so that the rows are aligned alike
            padded[-1] = words.multiply(words.divide_up(sizes[-1], _VECTOR_GRAIN), _VECTOR_GRAIN)
        strides = dense_strides(words, padded, ArrayType(element, c_order(len(sizes))))
        with self.host.scratch(words.product([*padded, element.itemsize])) as data:
            scratch = Strided(data, sizes, strides)
            # One way to launch is enough here, and less to compile.
            if self.uses_pool:
                self._in_chunks(self._aimed_at(scratch), atomic=False)
            else:
                self._run(self._aimed_at(scratch))
            self.host.copy(destination, scratch, element.itemsize)
        return []

    # Threads

    def _grains(self) -> dict[Value, int]:
        """The axes that might be the one to split, each with the number that a chunk's length is a multiple of."""
        grains = {}
        for axis in self.axes[: 1 if self.in_order else None]:
            if self.schedule.reduces_before(axis):  # each chunk would do that again
                break
            grain = _VECTOR_GRAIN if axis in self.schedule.vectors else JAM if axis is self.schedule.jammed else 1
            if self.strip and axis is self.axes[-2]:
                grain = _STRIP_ROWS
            if self.plan.most[axis] > grain:
                grains[axis] = grain
            if (self.plan.size[axis].number or 0) >= max(_ENOUGH_CHUNKS, (self.work.number or 0) // LONG_WORK) * grain:
                break
        return grains

    def _run(self, arguments: Arguments) -> State:
        def whole() -> State:
            self.host.spend(self.work)
            everything = {**arguments, FRAME: NULL}
            for axis, (start, stop) in self.ranges.items():
                everything.update({start: ZERO, stop: self.plan.size[axis]})
            self._call(self.function, everything)
            return []

        small = self.nest.words.less(self.work, SHARED_FROM) if self.uses_pool else TRUE
        return self.nest.choose(small, whole, lambda: self._in_chunks(arguments, self.plan.kernel.name == "fill"))

    def _call(self, function: Function, arguments: Arguments) -> None:
        listed = ", ".join(str(arguments.get(x, x)) for x in self.kernel.arguments)
        function.do(f"call void @{self.kernel.name}({listed})")

    def _in_chunks(self, arguments: Arguments, atomic: bool) -> State:
        """The chunks follow from the sizes alone, so a sum is the same on any number of threads."""
        function, words = self.function, self.nest.words
        short_chunks = words.divide_up(self.work, LONG_WORK // 4) if self.may_be_long else ZERO
        enough = words.maximum(short_chunks, _ENOUGH_CHUNKS)
        best, chosen, size, grain = ZERO, ZERO, ONE, ONE
        for place, (axis, each) in enumerate(self.grains.items()):
            offered = words.minimum(words.divide_up(self.plan.size[axis], each), enough)
            better = words.less(best, offered) if place else TRUE
            old, new = (best, chosen, size, grain), (offered, integer(place), self.plan.size[axis], integer(each))
            best, chosen, size, grain = (words.select(better, a, b) for a, b in zip(new, old))
        wanted = words.divide_up(self.work, CHUNK_WORK)
        if _RESULT in arguments:
            slabs = words.divide_up(self.work, LONG_WORK // _MOST_CHUNKS) if self.may_be_long else ZERO
            wanted = words.minimum(wanted, words.minimum(words.maximum(slabs, _MOST_CHUNKS), _MOST_LONG_CHUNKS))
        length = words.multiply(words.divide_up(words.divide_up(size, grain), wanted), grain)
        count = words.divide_up(size, length)

        def run(shared: Arguments) -> None:
            task, captured = self._define_task(shared, chosen, length)
            environment = function.alloca(f"[{1 + len(captured)} x i64]")
            for place, value in enumerate(captured, 1):
                function.store(value, function.offset(environment, 8 * place))
            pieces = 0 if self.in_order else 1 if self.schedule.streamed else _PIECES
            self.host.run_parallel(task, environment, count, self.work, pieces, atomic)

        if _RESULT not in arguments or self.in_order:
            run(arguments)
            return []
        most = count if self.may_be_long else integer(_MOST_CHUNKS)
        with self.host.scratch(words.multiply(most, self.plan.kernel.result.scalar_type.itemsize)) as partial:
            run({**arguments, _RESULT: partial})
            function.do(f"call void @{self._define_merge()}({arguments[_RESULT]}, {partial}, {count})")
        return []

    def _define_task(self, arguments: Arguments, chosen: Val, length: Val) -> tuple[str, list[Val]]:
        task = Function(self.function.module)
        environment, first, end = (task.parameter(type) for type in ("ptr", "i64", "i64"))
        captured: dict[Val, Val] = {}

        def fetch(value: Val) -> Val:
            if value.text.startswith("%") and value not in captured:
                captured[value] = task.load(value.type, task.offset(environment, 8 + 8 * len(captured)))
            return captured.get(value, value)

        bounds = {bound for pair in self.ranges.values() for bound in pair}
        passed = {x: fetch(arguments.get(x, x)) for x in self.kernel.arguments if x not in bounds and x != FRAME}
        if FRAME in self.kernel.arguments:
            passed[FRAME] = task.load("ptr", environment)
        chosen, length, *sizes = map(fetch, (chosen, length, *(self.plan.size[axis] for axis in self.ranges)))

        def run_chunks(first: Val, end: Val) -> None:
            words = Words(task)
            for place, ((start, stop), size) in enumerate(zip(self.ranges.values(), sizes)):
                split = words.equal(chosen, place)
                passed[start] = words.select(split, words.multiply(first, length), 0)
                passed[stop] = words.select(split, words.minimum(words.multiply(end, length), size), size)
            self._call(task, passed)

        if _RESULT in passed and not self.in_order:
            with task.loop(first, end) as loop:
                itemsize = self.plan.kernel.result.scalar_type.itemsize
                passed[_RESULT] = task.offset(passed[_RESULT], task.multiply(loop.index, itemsize))
                run_chunks(loop.index, task.add(loop.index, 1))
        else:
            run_chunks(first, end)
        task.do("ret void")
        return task.module.define_private(task, "task"), list(captured)

    def _define_merge(self) -> str:
        """A function that reduces the chunks' results in order."""
        merge, type = (
            Function(self.function.module, attributes="nounwind noinline"),
            self.plan.kernel.result.scalar_type,
        )
        result, partial, count = (merge.parameter(x) for x in ("ptr", "ptr", "i64"))
        total = Total(Site(merge, self.host.target), self.plan.kernel, _MOST_CHUNKS)
        with merge.loop(0, count, initial=total.start(1)) as loop:
            term = load_number(merge, merge.offset(partial, merge.multiply(loop.index, type.itemsize)), type)
            loop.carried = list(total.add(loop.carried, total.term(term)))
        store_number(merge, result, total.finish(loop.carried), type)
        merge.do("ret void")
        return merge.module.define_private(merge, "merge")
