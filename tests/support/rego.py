"""Analysing Rego that a test writes out."""

from kernos.policy.check import analyse
from kernos.policy.sources import Source, core_sources


def user_source(name, text):
    return Source(f"policies/{name}.rego", text, f"{name}.rego", False)


def analyse_files(files, data=None):
    """The core together with these files, given as {name: text}."""
    return analyse([*core_sources(), *(user_source(name, text) for name, text in files.items())], data or {})


def arguments(required, optional=None, **more):
    """The JSON Schema of an object with these properties."""
    return {"type": "object", "required": list(required), "properties": required | (optional or {}), **more}
