"""What a tensor is in a step. The caller's are `External`. One that the step computes is a `Virtual` of `Parts`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import field
from typing import NoReturn, TypeGuard

from jitfront.autograd import tensor as eager
from jitfront.autograd.mode import no_grad, state
from jitfront.autograd.tensor import Parameter, Tensor
from jitfront.diagnostics.reasons import Reason
from jitfront.ir.graph import Location, Op, Value
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise import handlers, materialise, values
from jitfront.specialise.aborts import GiveUp
from jitfront.specialise.context import Context
from jitfront.specialise.state import Snapshot
from jitfront.specialise.values import (
    NONE,
    Abstract,
    Array,
    Const,
    External,
    Virtual,
    made_by,
    options_of,
)

CLASSES = (Tensor, Parameter)
NO_HISTORY = Const(0)

values.MADE_CLASSES[eager.left_by_step] = Tensor
materialise.WITH_IDENTITY.append(eager.left_by_step)


class Parts(NamedTuple):
    data: Abstract
    """An array, or a NumPy scalar for a tensor with no axes."""
    history: Abstract = NO_HISTORY
    """An int with a bit for each leaf that it depends on. It is a constant unless that differs between paths."""
    counter: Abstract = NONE
    """The `VersionCounter` of the caller's tensor whose memory it shares, if any."""

    def tensor(self) -> Virtual:
        return Virtual(eager.left_by_step, tuple(self))


class Backward(NamedTuple):
    """A call of `backward`, whose pass is still to be built."""

    loss: Value
    seed: Value
    gradients: dict[int, Value]
    """An `alloc` stands in for that of each leaf, by its number."""
    retains_graph: bool


@dataclass(eq=False, repr=False)
class Record:
    """What one attempt has noted. It is never rewound, so it may name operations that are no longer in the graph."""

    buffers: dict[Location | None, int]
    """The history that the arrays made at a line are going to be filled with. All attempts share it."""
    marks: dict[Value, int] = field(default_factory=dict)
    """The array of a leaf as each recorded operation reads it, with the leaf's number."""
    backwards: list[Backward] = field(default_factory=list)
    saved: set[Abstract] = field(default_factory=set)
    """The counters of the tensors that recorded operations read."""
    versions: dict[Op, Abstract] = field(default_factory=dict)
    """The operations that count a write, each with its counter."""
    certain: dict[Value, int] = field(default_factory=dict)
    """The bits that a history has on every path."""
    spilled: int = 0
    """Those that a tensor has gained in place, which its aliases do not show."""
    is_open: bool = False
    """Whether something has been recorded since the last `backward`."""
    in_jitted_call: bool = False
    events: Counter[Hashable] = field(default_factory=Counter)
    """How often each thing has happened that ends what is remembered of a field."""
    gradients: dict[Value, Array] = field(default_factory=dict)
    """Each `.grad` that is read at run time, and is known to be None or to have such an array."""
    grads_read: set[Snapshot | None] = field(default_factory=set)
    """The snapshots since which a `.grad` has been read."""
    listed_models: dict[int, set[str]] = field(default_factory=dict)
    """The names that `vars` has given, by the `id` of the object."""
    remembered: dict[Value, Abstract] = field(default_factory=dict)


def record_of(ctx: Context) -> Record:
    assert isinstance(ctx.interceptor, Record)
    return ctx.interceptor


def refuse(what: str) -> NoReturn:
    """Only Python can do this as it should, and it needs the record of the whole call."""
    raise GiveUp(Reason.TENSOR_STEP(what))


def is_computed(value: Abstract) -> TypeGuard[Virtual]:
    return made_by(value, eager.left_by_step)


def is_tensor(value: Abstract) -> bool:
    return type(value.example) in CLASSES if isinstance(value, External) else is_computed(value)


def may_be_tensor(value: Abstract) -> bool:
    return any(map(is_tensor, options_of(value)))


def is_paused(ctx: Context) -> bool:
    """Whether this is under `no_grad`, inside the function or around its call. All of a saved graph is."""
    blocks = handlers.open_blocks(ctx, handlers.ManagedBlock)
    return bool(state.pauses) or ctx.policy.standalone or any(block.items[3] == Const(no_grad) for block in blocks)
