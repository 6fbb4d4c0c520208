"""`vmap`, and the plain loop that defines it. Compiled code has a rule for `run_mapped`, and else calls it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitfront.autograd.functional import compiled, inlinable
from jitfront.autograd.trees import Keys, children_of, leaves, map_leaves, paths_in
from jitfront.diagnostics.reasons import BY_CODE, Diagnostic, Reason
from jitfront.errors import MappingError
from jitfront.user_code import user_line


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """A function that calls `fn` for each index along an axis of its arguments, and stacks the results.

    `in_axes` is an axis, None for what is not mapped, or a tuple with one of those or a nesting of them for each
    argument. Keyword arguments are mapped along axis 0. `out_axes` says likewise where the results get their new axis.
    """
    axes = _checked(in_axes, "in_axes"), _checked(out_axes, "out_axes")
    jitted = compiled(mapping(inlinable(fn), *axes), fn, repr(axes))
    vars(jitted)["__reduce_ex__"] = lambda protocol: (vmap, (fn, *axes))
    return jitted


def mapping(fn: Any, in_axes: Any, out_axes: Any) -> Any:
    """The wrapper that is compiled."""

    def mapped(*args: Any, **kwargs: Any) -> Any:
        return run_mapped(fn, in_axes, out_axes, args, kwargs)

    return mapped


def run_mapped(fn: Any, in_axes: Any, out_axes: Any, args: Any, kwargs: Any) -> Any:
    given = {**dict(enumerate(args)), **kwargs}
    wanted = argument_axes(in_axes, len(args), list(kwargs))
    axes = {
        key: leaf_axes(wanted[key], paths_in(x), f"argument {key!r}")
        for key, x in given.items()
        if wanted[key] is not None
    }
    sizes = [
        np.shape(leaf)[checked_axis(axis, np.ndim(leaf), f"argument {key!r}")]
        for key in axes
        for leaf, axis in zip(leaves(given[key]), axes[key])
        if axis is not None
    ]
    if len(set(sizes)) != 1:
        raise sizes_error(None, *sizes)

    def item(key: int | str, index: int) -> Any:
        if key not in axes:
            return _sliced(given[key], None, index)
        each = iter(axes[key])
        return map_leaves(lambda leaf: _sliced(leaf, next(each), index), given[key])

    def call(index: int) -> Any:
        result = fn(*(item(k, index) for k in range(len(args))), **{k: item(k, index) for k in kwargs})
        return map_leaves(_snapshot, result)

    results = list(map(call, range(sizes[0])))
    if not results:
        raise error(Reason.EMPTY_BATCH())
    if len({(*paths_in(result), *map(np.shape, leaves(result))) for result in results}) > 1:
        raise error(Reason.RAGGED_BATCH())
    stacks = map(np.stack, zip(*map(leaves, results)))
    each = iter(leaf_axes(out_axes, paths_in(results[0]), "the result"))

    def stacked(leaf: Any) -> Any:
        axis = next(each)
        if axis is None:
            return unstacked(next(stacks))
        return np.moveaxis(next(stacks), 0, checked_axis(axis, np.ndim(leaf) + 1, "the stacked result"))

    return map_leaves(stacked, results[0])


def _sliced(leaf: Any, axis: int | None, index: int) -> Any:
    if axis is not None:
        return leaf[(slice(None),) * (axis % np.ndim(leaf)) + (index,)]
    return np.broadcast_to(leaf, leaf.shape, subok=True) if isinstance(leaf, np.ndarray) else leaf  # which is read-only


def _snapshot(leaf: Any) -> Any:
    """A later call may write to the array that this one has returned."""
    return leaf.copy("K") if type(leaf) is np.ndarray else leaf


def unstacked(stack: Any) -> Any:
    """The one result that all calls have given, for None in `out_axes`."""
    if not np.all((stack == stack[0]) | ((stack != stack) & (stack[0] != stack[0]))):
        raise ValueError("out_axes is None for a result that differs from one call to the next")
    return stack[0].copy()


# Axes


def _checked(axes: Any, name: str) -> Any:
    """A copy of the axes, in which each is a Python int."""
    if not all(isinstance(axis, int | np.integer) and not isinstance(axis, bool) for axis in leaves(axes)):
        raise TypeError(f"{name} must be an int, None, or a nesting of those, not {axes!r:.60}")
    return map_leaves(operator.index, axes)


def argument_axes(in_axes: Any, count: int, keywords: Sequence[str]) -> dict[int | str, Any]:
    """The part of `in_axes` for each argument, by its place or its name."""
    if not isinstance(in_axes, tuple | list) and children_of(in_axes) is not None:
        raise error(Reason.AXES("in_axes must be an int, None, or a tuple with an item for each argument"))
    each = in_axes if isinstance(in_axes, tuple | list) else [in_axes] * count
    if len(each) != count:
        raise error(Reason.AXES(f"in_axes has {len(each)} items, and the call has {count} positional arguments"))
    return {**dict(enumerate(each)), **dict.fromkeys(keywords, 0)}


def leaf_axes(axes: Any, paths: Sequence[Keys], what: str) -> list[int | None]:
    """The axis of each leaf. One axis may stand for all the leaves of a container."""

    def axis_at(path: Keys) -> int | None:
        found = axes
        for key in path:
            if (children := children_of(found)) is None:
                break
            found = children.get(key, ...)
        if found is not None and type(found) is not int:
            raise mismatch()
        return found

    def mismatch() -> MappingError:
        return error(Reason.AXES(f"the axes {axes!r:.60} do not have the nesting of {what}"))

    if any(own and all(path[: len(own)] != own for path in paths) for own in paths_in(axes)):
        raise mismatch()
    return list(map(axis_at, paths))


def checked_axis(axis: int, rank: int, what: str) -> int:
    if not -rank <= axis < rank:
        raise error(
            Reason.AXES(f"axis {axis} is out of range for {what}, which has {rank} ax{'es' if rank != 1 else 'is'}")
        )
    return axis % rank


# Errors


def error(why: Diagnostic, location: tuple[str, int] | None = None) -> MappingError:
    return MappingError(why, *(location or user_line()))


def coded_error(code: str, location: tuple[str, int] | None) -> MappingError:
    return error(BY_CODE[code](), location)


def sizes_error(location: tuple[str, int] | None, *sizes: int) -> MappingError:
    found = " and ".join(map(str, dict.fromkeys(map(int, sizes))))
    return error(Reason.AXES(f"the mapped axes have the sizes {found}" if sizes else "no argument is mapped"), location)
