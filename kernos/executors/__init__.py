"""Kernos carrying out a tool itself. No executor runs without a capability for exactly its call."""

from kernos.executors.dispatch import execute
from kernos.executors.invocation import Invocation, invoke, invoke_async

__all__ = ["Invocation", "execute", "invoke", "invoke_async"]
