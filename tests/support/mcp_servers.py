"""The reference MCP servers, pinned, each installed once into the user's cache."""

import os
import shutil
import subprocess
import sys
from functools import cache
from hashlib import sha256
from pathlib import Path

from kernos.folders import locked, private_folder
from kernos.policy.program import cache_folder, conda_install
from tests.support.needs import need

_CURRENT = ("mcp-server-git==2026.10.19", "mcp-server-fetch==2026.10.24", "mcp==2.4.1")
_PYPI = {"git": _CURRENT, "fetch": _CURRENT, "sqlite": ("mcp-server-sqlite==2025.4.25", "mcp==1.30.0")}
_SERVERS = ("filesystem", "everything", "memory", "sequential-thinking")
_NPM = ("conformance@0.1.16", "sdk@1.32.3", *(f"server-{name}@2026.8.31" for name in _SERVERS))


def _installed(pins, install):
    folder = private_folder(cache_folder() / "mcp-servers") / sha256(repr(pins).encode()).hexdigest()[:16]
    with locked(folder.with_suffix(".lock")):
        if not (folder / ".whole").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            install(folder)
            (folder / ".whole").touch()
    return folder


def _run(*command, **options):
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def _from_pypi(name):
    def install(folder):
        if uv := shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"):
            _run(uv, "venv", "--python", sys.executable, folder)
            _run(uv, "pip", "install", "--compile-bytecode", "--python", folder, *_PYPI[name])
        else:
            _run(sys.executable, "-m", "venv", folder)
            _run(folder / "bin/python", "-m", "pip", "install", *_PYPI[name])

    return [str(_installed((sys.base_prefix, sys.version, _PYPI[name]), install) / f"bin/mcp-server-{name}")]


@cache
def from_npm(pins):
    """Node, and the folder of packages. The conformance suite needs Node 22."""
    programs = conda_install("nodejs=22")
    environment = {**os.environ, "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}

    def install(folder):
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
        _run(programs / "npm", "install", *options, *pins, env=environment)

    return str(programs / "node"), _installed(pins, install) / "node_modules"


def _from_npm():
    return from_npm(tuple(f"@modelcontextprotocol/{pin}" for pin in _NPM))


def npm_program(name):
    node, modules = _from_npm()
    return [node, str(modules / "@modelcontextprotocol" / name / "dist/index.js")]


def node_script(name):
    """The command for one of the scripts in `node`."""
    node, modules = _from_npm()
    return ["env", f"NODE_PATH={modules}", node, str(Path(__file__).with_name("node") / f"{name}.cjs")]


def reference_server(name):
    """The command that starts it."""
    return npm_program(f"server-{name}") if name in _SERVERS else _from_pypi(name)


def git_program():
    need(shutil.which("git"), "git")
    return shutil.which("git")
