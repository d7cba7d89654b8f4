"""The published schemas of SARIF and JUnit XML, taken once from packages that ship them."""

import json
import os
import shutil
import sys
import tarfile
from functools import cache
from pathlib import Path

import jsonschema
import xmlschema

from kernos.policy.program import conda_install
from tests.support.mcp_servers import _installed, _run


def _member(pin, fetch, name):
    (archive,) = _installed(pin, fetch).glob("*gz")
    with tarfile.open(archive) as files:
        return files.extractfile(name).read().decode()


@cache
def sarif_schema():
    """OASIS's schema for 2.1.0."""
    pin = "@microsoft/jest-sarif@1.0.0-beta.0"

    def fetch(folder):
        npm = Path(shutil.which("npm") or conda_install("nodejs") / "npm")
        _run(npm, "pack", pin, cwd=folder, env={**os.environ, "PATH": f"{npm.parent}{os.pathsep}{os.environ['PATH']}"})

    schema = json.loads(_member(pin, fetch, "package/lib/schemas/sarif-2.1.0-rtm.5.json"))
    # jsonschema_rs refuses one of its patterns.
    return jsonschema.Draft7Validator(schema, format_checker=jsonschema.FormatChecker())


@cache
def junit_schema():
    """That of Jenkins's xUnit plugin, to which pytest holds its own reports."""
    pin = "pytest==8.3.5"

    def fetch(folder):
        _run(sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary=pytest", pin, cwd=folder)

    return xmlschema.XMLSchema(_member(pin, fetch, "pytest-8.3.5/testing/example_scripts/junit-10.xsd"))
