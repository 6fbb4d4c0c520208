"""The way from a call to a new variant."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from jitfront.codegen.executable import Executable
from jitfront.dispatch import compiler
from jitfront.dispatch.config import JitConfig
from jitfront.dispatch.variant import Compilation
from jitfront.specialise.policy import History, Policy

enabled = True
"""Most tests turn it off."""


def compile_variant(
    bound: Sequence[Any], config: JitConfig, policy: Policy, history: History, reuse: bool = True
) -> Compilation:
    compiled = compiler.compile_variant(bound, config, policy, history)
    as_it_is = replace(history, first_seen=dict(history.first_seen), changes=dict(history.changes))
    compiled.variant.compile_general = partial(_general, config, policy, as_it_is)
    return compiled


def _general(config: JitConfig, policy: Policy, history: History, bound: Sequence[Any]) -> Executable:
    return compiler.compile_variant(bound, config, policy, history, speculates=False).variant.executable
