"""A function that runs some iterations of an independent loop on any thread, and the code that launches it."""

from __future__ import annotations

from jitfront.codegen.llvm.emit import NULL, Val, integer
from jitfront.codegen.llvm.lower.context import LoweringContext
from jitfront.codegen.llvm.lower.effort import Efforts
from jitfront.codegen.llvm.lower.lifetimes import Lifetimes
from jitfront.codegen.llvm.lower.values import Lowered, LoweredArray
from jitfront.codegen.llvm.partition import Separable
from jitfront.codegen.llvm.scalars import from_parts, parts
from jitfront.codegen.runtime import frames, loops, pool
from jitfront.codegen.runtime import layout as at
from jitfront.ir import ops
from jitfront.ir.analysis.cost import iteration_work
from jitfront.ir.graph import Constant, Graph, Region, Value


class LoopTask(LoweringContext):
    """`task(ptr environment, i64 start, i64 stop)`. It borrows the launcher's values, and never needs Python."""

    def __init__(self, launcher: LoweringContext, loop: ops.For) -> None:
        inside = list(loop.body.walk())
        defined = {x for op in (loop, *inside) for x in (*op.results, *(op.region.arguments if op.region else ()))}
        borrowed = {x: None for op in inside for x in op.operands if x not in defined}
        alone = Graph("task", Region(list(borrowed), [loop, ops.Give(())]))
        super().__init__(launcher.unit, launcher.aliases, Lifetimes(alone, called=True))
        self._launcher, self._loop, function = launcher, loop, self.function
        function.environment, self.start, self.stop = (function.parameter(type) for type in ("ptr", "i64", "i64"))
        self.frame, self.budget = function.fresh("ptr"), function.alloca("i64")
        self._launcher_frame = function.capture(launcher.frame)
        stopped = function.offset(self._launcher_frame, at.STOPPED)
        stopped = function.value("i64", f"load atomic i64, {stopped} monotonic, align 8")
        self.finish_if(function.compare("ne", stopped, 0), NULL)

    def lowered(self, value: Value) -> Lowered:
        if not isinstance(value, Constant) and value not in self.values:
            outer, capture = self._launcher.lowered(value), self.function.capture
            if isinstance(outer, LoweredArray):
                sizes, strides = (tuple(map(capture, words)) for words in (outer.sizes, outer.strides))
                data, flags = capture(outer.data), capture(outer.flags)
                self.values[value] = outer._replace(data=data, sizes=sizes, strides=strides, header=NULL, flags=flags)
            else:
                self.values[value] = from_parts([capture(part) for part in parts(outer)])
        return super().lowered(value)

    def _begin(self) -> None:
        self._begin_frame(at.LAUNCHER, self._launcher_frame, self._loop.location)

    def _finish(self, kinds: Val, outcome: Val) -> Val:
        return self.run("ptr", frames.finish_task, kinds, len(self._slot_kinds), outcome)

    def launch(self, efforts: Efforts) -> Val:
        """End this function, and have the launcher run all iterations. Gives whether one jumped out of the loop."""
        self.finish_with(NULL)
        self.close()
        launcher, function = self._launcher, self._launcher.function
        effort = efforts.finish(runs_once=False)
        name = function.module.define_private(self.function, "task")
        self.unit.functions[name] = Separable(effort)
        task, environment = Val("ptr", f"@{name}"), function.environment_for(self.function)
        count, each, costs = launcher.register(self._loop.count), integer(0), iteration_work(self._loop)
        for sizes, cost in costs.items():
            each = function.add(each, function.product([integer(cost), *launcher.registers(filter(None, sizes))]))
        each = function.call("i64", "llvm.umin.i64", function.add(each, 1), integer(pool.SLAB_WORK))  # it may wrap
        launcher.spend(function.multiply(count, each))
        is_guess = any(None in sizes for sizes in costs)
        status = launcher.run_polling(loops.run_iterations, task, environment, count, each, is_guess)
        return function.compare("eq", status, 1)
