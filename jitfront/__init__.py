"""One `@jit` that makes unmodified Python and NumPy code fast."""

import importlib
from typing import TYPE_CHECKING, Any

from jitfront.codegen.interruptions import LOCK as _LOCK
from jitfront.diagnostics.report import explain, profile
from jitfront.dispatch.config import JitConfig
from jitfront.dispatch.config import start_logging as _start_logging
from jitfront.dispatch.decorator import jit
from jitfront.errors import CompileError, RecompileWarning, SignatureError
from jitfront.extending import overload, register_adapter
from jitfront.helpers import constexpr, jit_class, lazy_inline
from jitfront.mutability import mutable
from jitfront.signature import Spec, Symbol

# These load at their first use, to keep `import jitfront` quick.
_LATE_NAMES = {
    **dict.fromkeys(
        ("grad", "hessian", "jacobian", "jvp", "stop_gradient", "value_and_grad", "vjp", "vmap"), "autograd"
    ),
    **dict.fromkeys(("load_ir", "save_ir"), "export.saved"),
    "low_level_callable": "callbacks",
}
_LATE_MODULES = ("amp", "aot", "autograd")

if TYPE_CHECKING:
    from jitfront.autograd import grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp, vmap
    from jitfront.callbacks import low_level_callable
    from jitfront.export.saved import load_ir, save_ir
else:

    def __getattr__(name: str) -> Any:
        if name not in _LATE_NAMES and name not in _LATE_MODULES:
            raise AttributeError(f"module 'jitfront' has no attribute {name!r}")
        with _LOCK:
            module = importlib.import_module(f"jitfront.{_LATE_NAMES.get(name, name)}")
        return globals().setdefault(name, getattr(module, name) if name in _LATE_NAMES else module)


__all__ = [
    "CompileError",
    "JitConfig",
    "RecompileWarning",
    "SignatureError",
    "Spec",
    "Symbol",
    "constexpr",
    "explain",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jit_class",
    "jvp",
    "lazy_inline",
    "load_ir",
    "low_level_callable",
    "mutable",
    "overload",
    "profile",
    "register_adapter",
    "save_ir",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]

_start_logging()
