"""The process that wardens are forked from. Starting Python anew would take longer than most commands do.

It outlives each warden, and ends the processes of one that was killed.
"""

import gc
import json
import os
import select
import socket
from contextlib import suppress
from typing import NoReturn

from kernos.tools.shell.warden.main import Warden
from kernos.tools.shell.warden.processes import adopt_orphans, end_orphans
from kernos.tools.shell.warden.seccomp import Filter


def serve(numbers: str) -> None:
    """Each request, on standard input, brings a command's three streams and its warden's three pipes."""
    requests, calls, events = socket.socket(fileno=0), Filter(json.loads(numbers)), select.poll()
    wardens: dict[int, int] = {}  # By a descriptor that tells of the process's end.
    events.register(requests, select.POLLIN)
    adopt_orphans()
    gc.freeze()
    asked = True
    while asked or wardens:
        ready = events.poll()[0][0]
        if ready in wardens:
            events.unregister(ready)
            os.close(ready)
            if os.waitpid(wardens.pop(ready), 0)[1]:
                end_orphans(wardens.values())
        elif received := socket.recv_fds(requests, 1, 6)[1]:
            # If there is no warden, Kernos sees its pipes close.
            with suppress(OSError):
                if not (warden := os.fork()):
                    _become_warden(calls, received, [*wardens])
                wardens[ended := os.pidfd_open(warden)] = warden
                events.register(ended, select.POLLIN)
            for given in received:
                os.close(given)
        else:
            events.unregister(requests)
            asked = False


def _become_warden(calls: Filter, received: list[int], not_its_own: list[int]) -> NoReturn:
    try:
        for stream, given in enumerate(received[:3]):
            os.dup2(given, stream)
        for descriptor in (*received[:3], *not_its_own):
            os.close(descriptor)
        Warden(calls, *received[3:]).serve()
    finally:
        os._exit(1)
