"""All that gradients and saving need from dispatch beyond `jit` itself."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from functools import partial
from types import FunctionType
from typing import Any

from jitfront.dispatch.cache import Cache, cache_for
from jitfront.dispatch.config import JitConfig
from jitfront.dispatch.decorator import Decorator
from jitfront.dispatch.definition import Settings, definition_of
from jitfront.dispatch.jitted import Jitted
from jitfront.dispatch.tiering import Family

_DEFAULTS = Settings("PSJit", JitConfig(), False, None)
_first_wrapped: weakref.WeakKeyDictionary[Cache, weakref.ref[FunctionType]] = weakref.WeakKeyDictionary()


def settings_of(function: Any) -> Settings:
    """The defaults, for one that is not jitted."""
    return function._cache.settings if isinstance(function, Jitted) else _DEFAULTS


def frozen_by(function: Any) -> dict[Hashable, Any]:
    """A copy of what `compile_once` has frozen so far."""
    return dict(function._cache.frozen or {}) if isinstance(function, Jitted) else {}


def jit_wrapper(wrapper: FunctionType, wrapped: Any, settings: Settings, warns: bool) -> Jitted:
    """Compile whatever `JITFRONT_DISABLE` says. It only counts as created again if `wrapped` was."""
    cache = cache_for(definition_of(wrapper, settings), None)
    cache.new_family = partial(Family, None)  # a gradient cannot run in Python
    if not warns:
        cache.definition.warned.add("recompiling")
    is_same = isinstance(wrapped, FunctionType) and _first_wrapped.setdefault(cache, weakref.ref(wrapped))() is wrapped
    if is_same and cache.log:
        cache.log.first_function = None
    return Jitted(wrapper, cache, Decorator(settings.mode, settings.config, False, None, None))
