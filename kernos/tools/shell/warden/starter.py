"""The process that wardens are forked from. Starting Python anew would take longer than most commands do."""

import gc
import json
import os
import signal
import socket
from contextlib import suppress

from kernos.tools.shell.warden.main import Warden
from kernos.tools.shell.warden.seccomp import Filter


def serve(descriptor: int, numbers: str) -> None:
    """Each request brings a command's three streams and its warden's three pipes. It ends when Kernos does."""
    requests, calls = socket.socket(fileno=descriptor), Filter(json.loads(numbers))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    gc.freeze()
    while received := socket.recv_fds(requests, 1, 6)[1]:
        # If there is no warden, Kernos sees its pipes close.
        with suppress(OSError):
            if not os.fork():
                try:
                    requests.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    for stream, given in enumerate(received[:3]):
                        os.dup2(given, stream)
                        os.close(given)
                    Warden(calls, *received[3:]).serve()
                finally:
                    os._exit(0)
        for given in received:
            os.close(given)
