"""Kernos carrying out a tool itself. No executor runs without a capability for exactly its call."""

from kernos.executors.dispatch import execute
from kernos.executors.invocation import Invocation, follow_redirects, invoke, invoke_async

__all__ = ["Invocation", "execute", "follow_redirects", "invoke", "invoke_async"]
