"""Finding, fetching and running the `opa` program."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from kernos.errors import ConfigError
from kernos.folders import locked, private_folder, replace_file

PINNED = "1.17.0"
_BAD_VERSIONS = (
    ((0, 0, 0), (1, 4, 0), "is too old: a crafted path could inject Rego (CVE-2025-46569)"),
    ((1, 20, 0), (1, 20, 1), "crashes when it compares 0.0 with a fraction"),
)
"""The first version that has a fault which cannot be worked round, the first that does not, and the fault."""

# Packages for other platforms are verified against the checksum in the channel's index.
_CHECKSUMS = {("opa", PINNED, "linux-64"): "e3ce2cdba5e28141de81e466294c083f4e2266ebff2c50ebc7e9e4bd6cc235b6"}


def cache_folder() -> Path:
    """The user's private cache: `KERNOS_CACHE`, or the platform's usual place."""
    named = os.environ.get("KERNOS_CACHE")
    if named:
        return private_folder(Path(named).expanduser().absolute())
    from platformdirs import user_cache_path

    try:
        return private_folder(user_cache_path("kernos"))
    except ConfigError as error:
        if not isinstance(error.__cause__, OSError):
            raise
        # Services and containers often have no home that they can write to.
        return private_folder(Path(tempfile.gettempdir(), f"kernos-cache-{os.getuid()}"))


def find_opa() -> Path:
    """`KERNOS_OPA`, else `opa` on PATH, else the pinned build, which is fetched once."""
    return _vetted_opa()[0]


def opa_build() -> str:
    """What `opa version` says, without running it again."""
    return _vetted_opa()[1]


def fault_of(version: str) -> str | None:
    """Why this version of OPA is refused, if it is known to be bad."""
    if found := re.match(r"v?(\d{1,9})\.(\d{1,9})\.(\d{1,9})", version):
        for first, fixed, fault in _BAD_VERSIONS:
            if first <= tuple(map(int, found.groups())) < fixed:
                return f"opa {found[0]}, which {fault}; use opa {'.'.join(map(str, fixed))} or later"
    return None


def _vetted_opa() -> tuple[Path, str]:
    named = os.environ.get("KERNOS_OPA")
    found = shutil.which(str(Path(named).expanduser()) if named else "opa")
    if named and not found:
        raise ConfigError(f"KERNOS_OPA names {named}, which is not a program; correct it or unset it")
    program = Path(found).absolute() if found else conda_install(f"opa=={PINNED}") / "opa"
    try:
        stat = program.stat()
    except OSError:
        raise ConfigError(f"{program} is gone; delete {program.parents[1]} and Kernos fetches it again") from None
    identity = repr((str(program), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, _BAD_VERSIONS))
    vetted = private_folder(cache_folder() / "vetted") / hashlib.sha256(identity.encode()).hexdigest()
    if not vetted.exists():
        if not found:
            _check_unchanged(program)
        replace_file(vetted, _checked_build(program).encode(), 0o600)
    return program, vetted.read_text(encoding="utf-8")


def run_opa(
    *args: str | os.PathLike[str], stdin: bytes | None = None, cwd: str | os.PathLike[str] | None = None
) -> subprocess.CompletedProcess[bytes]:
    """Run an `opa` command with an empty environment, where no `OPA_*` variable can add a flag."""
    return subprocess.run([find_opa(), *args], input=stdin or b"", capture_output=True, cwd=cwd, env={}, check=False)


def complaint(done: subprocess.CompletedProcess[bytes], most: int = 2000) -> str:
    """What a command that failed has printed."""
    return (done.stderr + done.stdout).decode(errors="replace").strip()[:most]


def conda_install(spec: str, folder: Path | None = None) -> Path:
    """Put a conda-forge package, such as `regal==0.39.0`, in `folder` or the cache, once. Returns its `bin`."""
    name = re.sub(r"[^A-Za-z0-9.]+", "-", spec) + "-" + hashlib.sha256(spec.encode()).hexdigest()[:8]
    prefix = (folder or cache_folder() / "programs") / name
    whole = prefix / ".whole"
    if not whole.exists():
        with locked(private_folder(prefix.parent) / f"{name}.lock"):
            if not whole.exists():
                _fetch(spec, prefix)
                whole.touch()
    return prefix / "bin"


def _fetch(spec: str, prefix: Path) -> None:
    print(f"Fetching {spec} from conda-forge into {prefix} (once) ...", file=sys.stderr, flush=True)
    shutil.rmtree(prefix, ignore_errors=True)
    # In a process of its own: rattler's threads would outstay the job, survive no fork and need an event loop.
    code = f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as p; p._install(*sys.argv[1:])"
    done = subprocess.run(
        [sys.executable, "-I", "-c", code, spec, prefix], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False
    )
    if done.returncode:
        cause = re.sub(r"//[^/\s]*@", "//", done.stdout.decode(errors="replace")).strip()
        raise ConfigError(
            f"cannot fetch {spec} from conda-forge ({cause or 'the installer stopped'}). If this machine is offline, "
            "install the program yourself and put it on PATH; for opa, KERNOS_OPA may name it instead"
        )
    print(f"Fetched and verified {spec}.", file=sys.stderr, flush=True)


def _install(spec: str, prefix: str) -> None:
    """The whole life of the fetching process. A failure's cause goes to stdout."""
    import asyncio

    import rattler

    async def install(downloads: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        for record in records:
            pinned = _CHECKSUMS.get((record.name.normalized, str(record.version), record.subdir))
            if record.sha256 is None or pinned not in (None, record.sha256.hex()):
                raise ConfigError(f"{record.file_name} does not have the expected checksum")
        await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())

    status = 0
    try:
        with tempfile.TemporaryDirectory(dir=Path(prefix).parent) as downloads:
            asyncio.run(install(Path(downloads)))
    except Exception as error:  # noqa: BLE001 - rattler's errors have no common base
        print(" ".join(str(error).split())[:300], flush=True)
        status = 1
    os._exit(status)  # rattler's threads can crash an interpreter that is shutting down


def _check_unchanged(program: Path) -> None:
    prefix = program.parents[1]
    with program.open("rb") as handle:
        digest = hashlib.file_digest(handle, "sha256").hexdigest()
    for record in prefix.glob("conda-meta/opa-*.json"):
        for entry in json.loads(record.read_bytes())["paths_data"]["paths"]:
            if entry["_path"] == "bin/opa" and digest in (entry.get("sha256"), entry.get("sha256_in_prefix")):
                return
    raise ConfigError(f"{program} has changed since it was fetched; delete {prefix} and Kernos fetches it again")


def _checked_build(program: Path) -> str:
    fix = f"take it out of KERNOS_OPA and PATH to get {PINNED}"
    try:
        done = subprocess.run(
            [program, "version"], stdin=subprocess.DEVNULL, capture_output=True, env={}, timeout=30, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ConfigError(f"{program} does not run ({error}); {fix}") from None
    build = done.stdout.decode(errors="replace")
    version = re.match(r"Version: (\d+\.\d+\.\d+)", build)
    if done.returncode or not version:
        raise ConfigError(f"{program} does not answer `version` as Open Policy Agent does; {fix}")
    if fault := fault_of(version[1]):
        raise ConfigError(f"{program} is {fault}, or {fix}")
    return build
