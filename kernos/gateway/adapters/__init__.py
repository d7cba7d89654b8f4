"""Adapters for agent SDKs. Each needs the extra that has its name."""

from collections.abc import Iterator
from contextlib import contextmanager

from kernos.errors import missing_extra


@contextmanager
def installed_by(extra: str) -> Iterator[None]:
    """Around an SDK's imports, so that its absence says how to get it."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}; {missing_extra('this adapter', extra)}", name=error.name) from None
