"""Kernos: the permission layer between an AI agent and its tools."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernos.api import Decision as Decision
    from kernos.api import Done as Done
    from kernos.api import EffectFailed as EffectFailed
    from kernos.api import NotAllowed as NotAllowed
    from kernos.api import Reach as Reach
    from kernos.async_kernel import AsyncKernel as AsyncKernel
    from kernos.client import connect as connect
    from kernos.errors import ConfigError as ConfigError
    from kernos.errors import KernosError as KernosError
    from kernos.errors import Refused as Refused
    from kernos.holder import Holder as Holder
    from kernos.holder import acting as acting
    from kernos.kernel import Kernel as Kernel
    from kernos.tools.deriver import ArgumentDeriver as ArgumentDeriver
    from kernos.tools.deriver import Deriver as Deriver
    from kernos.tools.deriver import Underivable as Underivable
    from kernos.tools.kinds import register_deriver as register_deriver
    from kernos.tracing import traced as traced

# Loaded on first use, so that the command line starts quickly.
_MODULES = {
    "async_kernel": ["AsyncKernel"],
    "api": ["Decision", "Done", "EffectFailed", "NotAllowed", "Reach"],
    "holder": ["Holder", "acting"],
    "client": ["connect"],
    "errors": ["ConfigError", "KernosError", "Refused"],
    "kernel": ["Kernel"],
    "tools.deriver": ["ArgumentDeriver", "Deriver", "Underivable"],
    "tools.kinds": ["register_deriver"],
    "tracing": ["traced"],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'kernos' has no attribute {name!r}")
        return getattr(import_module(f"kernos.{_HOMES[name]}"), name)
