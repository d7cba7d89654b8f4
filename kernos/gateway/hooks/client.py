"""The program that a coding agent runs for each tool call: `python -I -S client.py HOST FOLDER`.

It passes its input to the server in FOLDER, which it starts if need be, and prints the answer. It ends with 0 only if
it has one. It imports nothing of Kernos, and little else, since its start is most of a call's time.
"""

import os
import socket
import sys
import time

SOCKET, LOG, LOCK = "hook.sock", "server.log", "server.lock"
"""In the folder, and always named from there: a socket's path may be only about 100 bytes. The lock has the
id of the server's process."""
ANSWERED, FAILED = b"0", b"2"
MAX_MESSAGE = 64 * 1024 * 1024
PATIENCE = 50
"""Seconds. The host gives up later than this, since a host that gives up lets the call run."""


def _ask(message: bytes, ends: float) -> bytes:
    """The reply of the server in the current folder."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(max(0.01, ends - time.monotonic()))
        connection.connect(SOCKET)
        connection.sendall(message)
        connection.shutdown(socket.SHUT_WR)
        return b"".join(iter(lambda: connection.recv(65536), b""))


def _ask_or_start(message: bytes) -> bytes:
    ends, server = time.monotonic() + PATIENCE, None
    while time.monotonic() < ends:
        try:
            return _ask(message, ends)
        except (FileNotFoundError, ConnectionRefusedError):
            import subprocess

        if server and server.poll():
            raise OSError(f"its server did not start; see {os.getcwd()}/{LOG}")  # noqa: PTH109
        # A server ends at once, with 0, if another is starting or stopping.
        if not server or server.poll() == 0:
            with open(LOG, "ab") as log:  # noqa: PTH123
                command = [sys.executable, "-E", "-P", "-m", "kernos.gateway.hooks.server"]
                server = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
        time.sleep(0.02)
    raise TimeoutError


def main(host: str, folder: str) -> int:
    try:
        if not os.path.isdir(folder):  # noqa: PTH112
            raise OSError(f"its folder {folder} is gone; the user must run `kernos hook install {host}` again")
        os.chdir(folder)
        if len(message := f"{host}\n".encode() + sys.stdin.buffer.read()) > MAX_MESSAGE:
            raise OSError(f"the hook's input is over {MAX_MESSAGE >> 20} MiB")
        reply = _ask_or_start(message)
    except ConnectionError:
        reply = FAILED
    except TimeoutError:
        advice = f"if that goes on, the user must end the process whose id is in {folder}/{LOCK}"
        reply = FAILED + os.fsencode(f"its server gave no answer in {PATIENCE} seconds; {advice}")
    except OSError as error:
        reply = FAILED + os.fsencode(str(error))
    if reply[:1] == ANSWERED:
        sys.stdout.buffer.write(reply[1:])
        return 0
    sys.stderr.buffer.write(b"kernos: " + (reply[1:] or b"its server ended without an answer") + b"\n")
    return 2


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
