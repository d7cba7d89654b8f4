"""For the few things that a test cannot install from a package index."""

import os

import pytest


def need(present, what):
    """Without it the test fails in CI, and is skipped on somebody's own machine."""
    if not present:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this needs {what}")
