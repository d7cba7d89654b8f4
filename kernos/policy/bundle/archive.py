"""A bundle's files as a gzipped tar archive. Nothing is ever extracted to disk."""

import gzip
import io
import tarfile
import zlib
from collections.abc import Mapping

from kernos.errors import KernosError

LARGEST = 64 * 2**20
"""In bytes, packed or unpacked."""
MOST_FILES = 10_000


class BadBundle(KernosError):
    """An archive that must not be used. The message says why."""


def pack(files: Mapping[str, bytes], compression: int = 9) -> bytes:
    """The same files give the same bytes: no time, owner or order of this machine gets in."""
    packed = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=packed, mode="wb", compresslevel=compression, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w") as archive,
    ):
        for name in sorted(files):
            member = tarfile.TarInfo(name)
            member.size = len(files[name])
            archive.addfile(member, io.BytesIO(files[name]))
    return packed.getvalue()


def unpack(packed: bytes) -> dict[str, bytes]:
    try:
        plain = gzip.GzipFile(fileobj=io.BytesIO(packed)).read(LARGEST + 1)
        if max(len(packed), len(plain)) > LARGEST:
            raise BadBundle(f"it is larger than {LARGEST >> 20} MiB")
        with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as archive:
            return _read_members(archive, plain)
    except (OSError, EOFError, ValueError, RecursionError, zlib.error, tarfile.TarError):
        raise BadBundle("it is not a whole .tar.gz archive") from None


def _read_members(archive: tarfile.TarFile, plain: bytes) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    folded: set[str] = set()
    for count, member in enumerate(archive):
        if count >= MOST_FILES:
            raise BadBundle(f"it holds more than {MOST_FILES:,} files")
        if member.isdir():
            continue
        name = member.name.removeprefix(".") if member.name.startswith("./") else member.name
        name = name.removeprefix("/")
        if not member.isreg() or member.issparse() or member.size < 0 or {"", ".", ".."} & set(name.split("/")):
            raise BadBundle(f"{name[:200]!r} is not a plain file inside the bundle")
        if name.casefold() in folded:
            raise BadBundle(f"it holds {name[:200]!r} twice")
        folded.add(name.casefold())
        files[name] = plain[member.offset_data : member.offset_data + member.size]
    return files
