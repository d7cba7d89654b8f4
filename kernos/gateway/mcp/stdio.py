"""Serving one client on stdin and stdout."""

import asyncio
import os
import shutil
import stat
import threading
from contextlib import suppress
from typing import IO

from kernos.gateway.mcp.callers import Caller
from kernos.gateway.mcp.gateway import Gateway
from kernos.gateway.mcp.session import Session, read
from kernos.gateway.mcp.wire import Wire

LINGER = 5.0
"""Seconds for which requests are still answered after the input has ended."""


def _as_pipe(number: int) -> tuple[IO[bytes], threading.Thread | None]:
    """The event loop cannot watch a file, and must not unblock a terminal, so a thread copies from or to those."""
    given = os.fdopen(os.dup(number), "wb" if number else "rb", 0)
    if stat.S_IFMT(os.fstat(number).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK):
        return given, None
    out, into = os.pipe()
    reading, writing = os.fdopen(out, "rb", 0), os.fdopen(into, "wb", 0)

    def copy(source: IO[bytes], sink: IO[bytes]) -> None:
        with suppress(OSError), source, sink:
            shutil.copyfileobj(source, sink)

    copier = threading.Thread(target=copy, args=(reading, given) if number else (given, writing), daemon=True)
    copier.start()
    return writing if number else reading, copier


async def serve(gateway: Gateway, caller: Caller) -> None:
    def receive(line: bytes) -> None:
        if isinstance(message := read(line), dict):
            session.receive(message, caller, wire.write)
        else:
            for error in message:
                wire.write(error)

    wire = Wire(receive)
    session = Session(gateway, caller, wire.write)
    for name in gateway.servers.named:
        if gateway.servers.running(name, None):
            gateway.servers.instance(name, caller.requester)
    (source, _), (sink, copier) = _as_pipe(0), _as_pipe(1)
    await wire.open(source, sink)
    os.dup2(2, 1)  # A stray print must not reach the client.
    try:
        await wire.ended
        for exchange in session.exchanges:
            exchange.is_gone = True
        if answering := [each.running for each in session.exchanges if each.method != "subscriptions/listen"]:
            await asyncio.wait(answering, timeout=LINGER)
    finally:
        await session.end()
        wire.close()
    await asyncio.wait([wire.flushed], timeout=LINGER)
    if copier:
        await asyncio.to_thread(copier.join, LINGER)
