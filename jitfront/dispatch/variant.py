"""One compilation of a function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from jitfront.codegen.executable import Executable
from jitfront.dispatch.ephemerons import classes_among
from jitfront.ir.outcome import UNUSUAL
from jitfront.records import NamedTuple, dataclass
from jitfront.specialise.guards import EntryGuard
from jitfront.specialise.packages import has_a_name, is_standard
from jitfront.specialise.policy import Assessment
from jitfront.specialise.provenance import Provenance

if TYPE_CHECKING:
    from jitfront.codegen.remarks import Remarks
    from jitfront.specialise.program import Specialised


@dataclass(eq=False, repr=False)
class Variant:
    """Machine code with its constants, what its guards expect, and where the constants came from."""

    executable: Executable
    guards: Sequence[EntryGuard]
    provenance: Provenance
    assessment: Assessment
    general: Executable | None = None
    """The code for calls that `executable` finds `UNUSUAL`, once there has been one."""
    compile_again: Callable[..., Compilation] | None = None
    """Specialises anew, since a variant from disk has no graph. It takes a call, `reuse` and `speculates`."""
    is_repeat: bool = False
    """Whether it only repeats another variant, for other warning filters."""
    compilation: Compilation | None = None
    """For `explain`, while it is among the latest."""

    @property
    def executables(self) -> list[Executable]:
        return [self.executable] if self.general is None else [self.executable, self.general]

    def accepts(self, bound: Sequence[Any]) -> bool:
        """Whether its guards hold for a call, which is not made."""
        return self.executable.check(bound) in (None, UNUSUAL)

    @cached_property
    def classes(self) -> list[type]:
        """The user's own, among the objects that it holds."""
        held = (*self.executable.constants, *(value for value, _ in self.provenance.pinned.values()))
        return list({id(cls): cls for cls in classes_among(held) if not is_standard(str(cls.__module__))}.values())

    def nameless_classes(self) -> list[type]:
        """Those that no module holds, and that the program may therefore drop."""
        return sorted((cls for cls in self.classes if not has_a_name(cls)), key=id)


class Compilation(NamedTuple):
    """A new variant, and what only reports need."""

    variant: Variant
    found: Specialised | None
    """None if the variant came from disk."""
    seconds: dict[str, float]
    remarks: Remarks | None = None
