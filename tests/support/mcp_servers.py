"""The reference MCP servers, pinned, each installed once into the user's cache."""

import os
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

from kernos.folders import locked, private_folder
from kernos.policy.program import cache_folder, conda_install
from tests.support.needs import need

_CURRENT = ("mcp-server-git==2026.10.19", "mcp-server-fetch==2026.10.24", "mcp==2.4.1")
_PYPI = {"git": _CURRENT, "fetch": _CURRENT, "sqlite": ("mcp-server-sqlite==2025.4.25", "mcp==1.30.0")}
_FILESYSTEM = "@modelcontextprotocol/server-filesystem"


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


def from_npm(package, version):
    """Node, and the folder of the package."""
    programs = Path(shutil.which("node")).parent if shutil.which("node") and shutil.which("npm") else None
    programs = programs or conda_install("nodejs")
    path, pin = f"{programs}{os.pathsep}{os.environ['PATH']}", f"{package}@{version}"

    def install(folder):
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--prefix", folder]
        _run(shutil.which("npm", path=path), "install", *options, pin, env={**os.environ, "PATH": path})

    return str(programs / "node"), _installed(pin, install) / "node_modules" / package


def reference_server(name):
    """The command that starts the filesystem, git, fetch or sqlite server."""
    if name != "filesystem":
        return _from_pypi(name)
    node, folder = from_npm(_FILESYSTEM, "2026.8.31")
    return [node, str(folder / "dist/index.js")]


def git_program():
    need(shutil.which("git"), "git")
    return shutil.which("git")
