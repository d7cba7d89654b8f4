"""`kernos doctor`."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

import kernos
from kernos.cli.options import common_options
from kernos.cli.output import emit, table, when
from kernos.errors import KernosError

if TYPE_CHECKING:
    from kernos.config import Config

Check = tuple[str, bool, str]


@click.command("doctor")
@common_options
def command(config: Path, as_json: bool) -> None:
    """Check everything that a decision depends on. Exits 1 if anything fails."""
    from kernos.config import load

    checks = list(_examine(load(config)))
    if as_json:
        rows = [{"check": name, "ok": ok, "detail": detail} for name, ok, detail in checks]
        emit({"ok": all(ok for _, ok, _ in checks), "checks": rows})
    else:
        table(["check", "state", "detail"], [(name, "ok" if ok else "failed", detail) for name, ok, detail in checks])
    raise SystemExit(not all(ok for _, ok, _ in checks))


def _examine(config: "Config") -> Iterator[Check]:
    yield "configuration", True, f"{config.file}, with {len(config.tools)} tools"
    yield (keys := _attempt("keys", partial(_keys, config)))
    yield _attempt("store", partial(_store, config))
    if isinstance(config.engine, str):
        yield _attempt("opa", _opa)
    if not keys[1]:
        return
    try:
        kernel = kernos.Kernel(config)
    except KernosError as error:
        yield "policy", False, str(error)
        return
    with kernel:
        yield _attempt(
            "engine", lambda: f"{kernel.policy.status()['engine']}, at revision {kernel.policy.engine.check()}"
        )
        yield from _policy(kernel)
        for name in kernel.facts.series:
            yield _attempt(f"history {name}", partial(_history, kernel, name))


def _attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return name, True, check()
    except KernosError as error:
        return name, False, str(error)


def _keys(config: "Config") -> str:
    from kernos.remit.keyring import Keyring
    from kernos.remit.keys import PrivateKey

    trusted = Keyring(config.keys, config.proxy).keys()
    signer = PrivateKey.read(config.signing_key) if config.signing_key else None
    if signer and signer.public not in trusted:
        raise KernosError(f"remits signed with {signer.key_id} would be refused here; list its .pub file under `keys`")
    return f"trusts {', '.join(key.key_id for key in trusted)}; " + (
        f"signs as {signer.key_id}" if signer else "cannot sign"
    )


def _store(config: "Config") -> str:
    from kernos.operations import probe
    from kernos.store import schema
    from kernos.store.database import open_database

    with closing(open_database(config.store_location(), config.state_folder)) as database:
        probe(database)
        version = schema.version(database.read)
    return f"{config.store if isinstance(config.store, Path) else 'PostgreSQL'}, format {version}"


def _history(kernel: "kernos.Kernel", name: str) -> str:
    from kernos.decision.facts.backlog import complete_since
    from kernos.tools.tool import covers

    series = kernel.facts.series[name]
    for pattern in series.settings.tools:
        if not any(covers([pattern], tool) for tool in kernel.tools):
            raise KernosError(f"it counts {pattern}, and `tools` has no such tool")
    since, within = complete_since(kernel.database, series), series.settings.within
    if not since:
        return "complete"
    if within and since + within <= kernel.clock():
        return f"complete since {when(since)}, which covers its whole window"
    until = f" until {when(since + within)}" if within else ""
    return f"complete since {when(since)}; earlier calls or their fields may be missing{until}"


def _opa() -> str:
    from kernos.policy.program import find_opa, run_opa

    return f"{find_opa()}, {run_opa('version').stdout.decode().splitlines()[0].lower()}"


def _policy(kernel: "kernos.Kernel") -> Iterator[Check]:
    status, bundle = kernel.policy.status(), kernel.policy.bundle
    if bundle:
        always = ", ".join(dict.fromkeys([*kernel.config.always, *bundle.reads.always])) or "none"
        yield "policy", True, f"{', '.join(sorted(bundle.reads.policies))}; always on: {always}"
    if (summary := status["bundle"]) and summary["signed"]:
        state = "is past its lifetime; publish a new version" if summary["expired"] else "is signed and current"
        yield "bundle", not summary["expired"], f"{summary['name']} version {summary['version']} {state}"
    if status.get("healthy") is False:
        yield "opa", False, "its health check fails"
    if status["refused"]:
        yield "bundle update", False, f"refused, so the last good bundle serves on: {status['refused']['why']}"
    if status["unreachable"]:
        yield "bundle source", False, status["unreachable"]["why"]
    if kernel.shadow:
        yield "shadow", kernel.shadow.fault is None, kernel.shadow.fault or "the candidate is loaded"
