"""What a command's sandbox opens, as a plan for the warden."""

import os
from contextlib import suppress
from glob import glob
from pathlib import Path
from time import monotonic
from typing import Any

import ada_url

from kernos.api import Intent
from kernos.errors import KernosError
from kernos.tools.deriver import Underivable
from kernos.tools.files.deriver import resolve
from kernos.tools.files.mounts import aliases, moved, within
from kernos.tools.http.addresses import pinned
from kernos.tools.locations import roots, sqlite_files
from kernos.tools.runner import Runner
from kernos.tools.shell.deriver import Folder, folders_of, hosts_of, shell_deriver
from kernos.tools.shell.git_config import PATH
from kernos.tools.shell.settings import ShellRun

_SYSTEM = """
    /bin /sbin /lib /lib32 /lib64 /usr/bin /usr/sbin /usr/lib /usr/lib32 /usr/lib64 /usr/libexec /usr/include /usr/share
    /usr/local/bin /usr/local/sbin /usr/local/lib /usr/local/include /usr/local/share
    /etc/ld.so.cache /etc/localtime /etc/passwd /etc/group /etc/nsswitch.conf /etc/host.conf /etc/gai.conf
    /etc/protocols /etc/services /etc/mime.types /etc/os-release /etc/locale.alias /etc/gitconfig /etc/terminfo
    /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/pki/ca-trust /etc/pki/tls/certs /etc/pki/tls/openssl.cnf
    /etc/crypto-policies /etc/ca-certificates /etc/python3* /etc/perl /etc/java* /etc/debian_version /etc/timezone
"""
_PATIENCE = 10
# git's template holds hooks, and its housekeeping removes objects. The sandbox would refuse both.
_FOR_GIT = {
    "GIT_TEMPLATE_DIR": "",
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "maintenance.auto",
    "GIT_CONFIG_VALUE_0": "false",
}


def plan_for(kernel: Runner, intent: Intent, run: ShellRun, scratch: str, env: dict[str, str]) -> dict[str, Any]:
    spec = kernel.tools[intent.tool].spec
    deriver, writes = shell_deriver(spec.scopes), spec.writes
    folders, hosts = _on_disk(folders_of(intent.remit), deriver.root), hosts_of(intent.remit) if writes else []
    system = [*(path for pattern in _SYSTEM.split() for path in glob(pattern)), *map(str, run.system_paths)]  # noqa: PTH207
    start = intent.reach.places[0].path if intent.reach.places else scratch
    stated = {name: value.get_secret_value() for name, value in run.env.items()}
    return {
        "argv": deriver.argv(intent.args),
        "cwd": start,
        "env": {"PATH": PATH, "LANG": "C.UTF-8", "HOME": scratch, "TMPDIR": scratch} | _FOR_GIT | stated | env,
        "writes": writes,
        "scratch": scratch,
        "system": sorted({os.path.realpath(path) for path in system}),
        "trees": [folder.path for folder in folders if folder.tree],
        "folders": [folder.path for folder in folders if not folder.tree],
        "anchors": _anchors(kernel, scratch) if writes else [],
        "names": kernel.floor().names(),
        "hard_links": run.allow_hard_links,
        "max_processes": run.max_processes,
        "hosts": _pinned(hosts, run),
    }


def _on_disk(folders: list[Folder], linked: Path | None) -> list[Folder]:
    """A root may be a symlink. A remit names what is under it by the configured spelling, and the warden does not."""
    if linked is None:
        return folders
    root = os.path.normpath(linked)
    real = resolve(root).path
    below = [Folder(moved(path, root, real), tree) for path, tree in folders if within(path, root)]
    above = [Folder(real, True) for path, tree in folders if tree and within(root, path)]
    return list(dict.fromkeys([*folders, *below, *above]))


def _anchors(kernel: Runner, scratch: str) -> list[str]:
    """The names on the way to what tools are configured with. A symlink there would take a tool somewhere else."""
    tools = kernel.tools.values()
    programs = [path for tool in tools if isinstance(tool.spec.run, ShellRun) for path in tool.spec.run.system_paths]
    configured = [*roots(tools), *programs, *sqlite_files(tools), scratch]
    passed: set[str] = set()
    for spelling in {*map(str, configured), *map(os.path.normpath, configured)}:
        with suppress(Underivable):
            resolve(spelling, passed)
    return sorted({name.casefold() for path in passed for name in (path, *(alias.path for alias in aliases(path)))})


def _pinned(hosts: list[str], run: ShellRun) -> list[dict[str, Any]]:
    """A host that does not resolve, or resolves to a private address, stays closed."""
    found: list[dict[str, Any]] = []
    deadline = monotonic() + run.timeout
    for host in hosts:
        patience = min(_PATIENCE, deadline - monotonic())
        name = ada_url.URL(f"http://{host}").hostname
        ports = [int(port)] if (port := host[len(name) + 1 :]) else [80, 443]
        with suppress(KernosError):
            addresses = pinned(name.strip("[]"), 443, True, run.private_networks(host, name), patience)
            found.append({"name": name, "addresses": list(map(str, addresses)), "ports": ports})
    return found
