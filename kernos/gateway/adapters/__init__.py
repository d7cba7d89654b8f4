"""Adapters for agent SDKs. Each needs the extra that has its name."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def installed_by(requirement: str) -> Iterator[None]:
    """Around an SDK's imports, so that its absence says how to get it."""
    try:
        yield
    except ImportError as error:
        raise ImportError(f"{error}; for this adapter, run `pip install {requirement}`", name=error.name) from None
