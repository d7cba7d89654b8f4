"""Sockets. The warden connects, listens and accepts on the command's behalf.

A connection leads to one of the remit's addresses, or has the command at both its ends.
"""

import ctypes
import errno
import os
import select
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any

from kernos.tools.shell.warden.access import Access
from kernos.tools.shell.warden.caller import AT_FDCWD, Answer, Call, Caller, Opened, Proceed
from kernos.tools.shell.warden.linux import Blocked, checked, failure, forbidden, libc, signed
from kernos.tools.shell.warden.seccomp import BARRED_OPTIONS

WAITING = ("connect", "accept", "accept4")
"""These can take any time, so each is answered in a thread of its own."""

_Address = IPv4Address | IPv6Address
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "127.0.0.1": "127.0.0.1", "::": "::1", "::1": "::1"}
_RESOLVER = "127.0.0.53"
_UNIX_KINDS = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)
_NOT_GRANTED = "it is not among the hosts that this call may reach"
_LOOK_FOR_SIGNALS_MS = 50
_SOCK_DIAG, _BY_FAMILY, _DUMP, _DONE, _LISTEN = 4, 20, 0x301, 3, 1 << 10
_MOST_ON_A_PORT = 16
"""A longer list could come in parts, and skip a socket if another closed in between."""


def own_files(hosts: list[dict[str, Any]]) -> dict[str, str]:
    """The remit's names resolve to the addresses that Kernos checked. Any other look-up comes to the warden."""
    pinned = [f"{address} {host['name']}\n" for host in hosts for address in host["addresses"]]
    return {
        "/etc/hosts": "".join([*pinned, f"127.0.0.1 localhost {os.uname().nodename}\n::1 localhost\n"]),
        "/etc/resolv.conf": f"nameserver {_RESOLVER}\nsearch .\noptions use-vc attempts:1\n",
    }


class Network:
    def __init__(self, hosts: list[dict[str, Any]], access: Access, note: Callable[[Blocked], None]) -> None:
        self._granted = {(_plain(a), port) for host in hosts for a in host["addresses"] for port in host["ports"]}
        self._access, self._note = access, note
        self._listeners: set[int] = set()
        """Those of the command, by inode."""
        self._expected: set[tuple[_Address, int, int]] = set()
        """The command's connections to itself that are not accepted yet: from an address and a port, to a port."""
        self._accepting = threading.Lock()

    def calls(self) -> dict[str, Call]:
        return {
            **dict.fromkeys(("socket", "socketpair"), _new_socket),
            **dict.fromkeys(("sendto", "sendmsg", "sendmmsg"), _fast_open),
            "setsockopt": _option,
            "bind": lambda c, a: self._bind(c, _name(c, a)),
            "connect": lambda c, a: self._connect(c, _socket(c, a[0]), _name(c, a)),
            "listen": lambda c, a: self._listen(_socket(c, a[0]), signed(a[1])),
            "accept": lambda c, a: self._accept(c, _socket(c, a[0]), a[1], a[2], 0),
            "accept4": lambda c, a: self._accept(c, _socket(c, a[0]), a[1], a[2], signed(a[3])),
        }

    def _bind(self, caller: Caller, name: bytes) -> Answer:
        """Landlock decides. This is for telling the caller."""
        if int.from_bytes(name[:2], "little") == socket.AF_UNIX and (path := _path(name)):
            entry = caller.locate(AT_FDCWD, path, False)
            if not entry.status and not self._access.is_scratch(entry.path):
                raise Blocked(f"make the socket {entry.path}", "they are allowed only within $TMPDIR")
        return Proceed

    def _connect(self, caller: Caller, line: socket.socket, name: bytes) -> None:
        if int.from_bytes(name[:2], "little") != line.family:
            raise failure(errno.EAFNOSUPPORT)
        if line.family == socket.AF_UNIX:
            return self._connect_unix(caller, line, name)
        if len(name) < (16 if line.family == socket.AF_INET else 24):
            raise failure(errno.EINVAL)
        address, port = _endpoint(line, name)
        if (address, port) in self._granted:
            checked(libc.connect(line.fileno(), name, len(name)))
        elif (str(address), port) == (_RESOLVER, 53):
            self._hear_look_up(line)
        elif str(address) in _LOOPBACK and not self._taken(port, or_fail=True):
            self._connect_inside(line, _LOOPBACK[str(address)], port)
        else:
            shown = f"[{address}]" if address.version == 6 else address
            raise Blocked(f"connect to {shown}:{port}", _NOT_GRANTED, errno.ECONNREFUSED)
        return None

    def _connect_unix(self, caller: Caller, line: socket.socket, name: bytes) -> None:
        why = "a command reaches only its own sockets, in $TMPDIR or abstract"
        if path := _path(name):
            entry = caller.locate(AT_FDCWD, path, True)
            entry.existing()
            if not self._access.is_scratch(entry.path):
                raise Blocked(f"connect to {entry.path}", why, routine="/nscd/" in entry.path)
            held = caller.hold(os.open(entry.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=entry.folder))
            name = name[:2] + b"/proc/self/fd/%d" % held
        # Landlock keeps the warden from the abstract sockets of others.
        if libc.connect(line.fileno(), name, len(name)):
            code = ctypes.get_errno()
            raise Blocked("connect to an abstract socket", why, code) if code == errno.EPERM else failure(code)

    def _connect_inside(self, line: socket.socket, address: str, port: int) -> None:
        spelt = f"::ffff:{address}" if line.family == socket.AF_INET6 and "." in address else address
        if not line.getsockname()[1]:
            line.bind((spelt, 0))
        source, source_port = line.getsockname()[:2]
        expected = (_plain(address if _plain(source).is_unspecified else source), source_port, port)
        self._expected.add(expected)
        if code := line.connect_ex((spelt, port)):
            raise failure(code)

    def _taken(self, port: int, or_fail: bool = False) -> bool:
        """Whether another program listens on the port. With `or_fail`, somebody has to."""
        listening = _listening(port)
        if or_fail and not listening:
            raise failure(errno.ECONNREFUSED)
        return len(listening) > _MOST_ON_A_PORT or not listening <= self._listeners

    def _listen(self, line: socket.socket, backlog: int) -> None:
        if line.family != socket.AF_UNIX:
            # With SO_REUSEPORT it could share the port, and take a part of the other's connections.
            if (port := line.getsockname()[1]) and self._taken(port):
                raise Blocked(f"listen on port {port}", "another program does", errno.EADDRINUSE)
            # Undoing this takes a privilege.
            if line.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16) != b"lo\0":
                line.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"lo")
            self._listeners.add(os.fstat(line.fileno()).st_ino)
        checked(libc.listen(line.fileno(), backlog))

    def _accept(self, caller: Caller, listener: socket.socket, name_at: int, size_at: int, flags: int) -> Answer:
        if not listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            raise failure(errno.EINVAL)
        ready = select.poll()
        ready.register(listener, select.POLLIN)
        name, size = ctypes.create_string_buffer(128), ctypes.c_uint32(128)
        while True:
            with self._accepting:
                if ready.poll(0):
                    size.value, kind = len(name), flags & os.O_NONBLOCK
                    taken = checked(libc.accept4(listener.fileno(), name, ctypes.byref(size), kind))
                    with socket.socket(fileno=taken) as line:
                        if self._is_own(line, name.raw):
                            if name_at:
                                room = int.from_bytes(caller.memory(size_at, 4), "little")
                                caller.write(name_at, name.raw[: min(room, size.value)])
                                caller.write(size_at, bytes(size))
                            return Opened(line.detach(), flags)
                    self._note(Blocked("accept a connection", "it came from outside the sandbox"))
            if not os.get_blocking(listener.fileno()):
                raise failure(errno.EAGAIN)
            ready.poll(_LOOK_FOR_SIGNALS_MS)
            caller.yield_to_signals()

    def _is_own(self, line: socket.socket, peer: bytes) -> bool:
        if line.family == socket.AF_UNIX:
            process: int = struct.unpack("3i", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            return process == os.getpid()
        connection = (*_endpoint(line, peer), line.getsockname()[1])
        known = connection in self._expected
        self._expected.discard(connection)
        return known

    def _hear_look_up(self, line: socket.socket) -> None:
        """The name is read only so that the caller can be told it. The look-up gets no answer."""
        with socket.create_server(("127.0.0.1", 0)) as listener:
            listener.settimeout(5)
            code = line.connect_ex(listener.getsockname())
            if code in (0, errno.EINPROGRESS):
                threading.Thread(target=self._note_look_up, args=[listener.accept()[0]], daemon=True).start()
        if code:
            raise failure(code)

    def _note_look_up(self, line: socket.socket) -> None:
        with line, suppress(OSError):
            line.settimeout(5)
            question, labels = line.recv(1024)[14:], []
            while question and question[0]:
                labels.append(os.fsdecode(question[1 : 1 + question[0]]))
                question = question[1 + question[0] :]
            name = ".".join(labels)
            self._note(Blocked(f"look up {name}", _NOT_GRANTED, routine=name.endswith(".arpa")))


def _socket(caller: Caller, number: int) -> socket.socket:
    """Judging and acting on one copy leaves the command nothing to swap."""
    line = socket.socket(fileno=caller.hold(caller.descriptor(signed(number))))
    caller.callback(line.detach)
    return line


def _name(caller: Caller, registers: Sequence[int]) -> bytes:
    return caller.memory(registers[1], min(registers[2] & 0xFFFFFFFF, 128))


def _path(name: bytes) -> str:
    """Of a unix socket. An abstract one has none."""
    return os.fsdecode(name[2:].partition(b"\0")[0])


def _endpoint(line: socket.socket, name: bytes) -> tuple[_Address, int]:
    """The address and port in a `sockaddr` of the line's family."""
    return _plain(name[4:8] if line.family == socket.AF_INET else name[8:24]), int.from_bytes(name[2:4], "big")


def _plain(address: str | bytes) -> _Address:
    parsed = ip_address(address)
    return getattr(parsed, "ipv4_mapped", None) or parsed


def _listening(port: int) -> set[int]:
    """The inodes of the machine's sockets that listen on a port. sock_diag(7) describes the messages."""
    found: set[int] = set()
    with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        for family in (socket.AF_INET, socket.AF_INET6):
            wanted = (family, socket.IPPROTO_TCP, _LISTEN, socket.htons(port))
            kernel.send(struct.pack("=IHH8xBB2xIH46x", 72, _BY_FAMILY, _DUMP, *wanted))
            rest = b""
            while True:
                rest = rest or kernel.recv(1 << 16)
                size, kind, code = struct.unpack_from("=IH10xi", rest)
                if kind != _BY_FAMILY:
                    break
                found.add(struct.unpack_from("=I", rest, 84)[0])
                rest = rest[size:]
            if kind != _DONE or code:
                raise Blocked(f"use port {port}", "this kernel cannot list its sockets (CONFIG_INET_DIAG)")
    return found


def _new_socket(_: Caller, registers: Sequence[int]) -> Answer:
    """A datagram names its own destination each time, in memory that could change after any check."""
    family, kind, protocol = signed(registers[0]), registers[1] & 0xF, signed(registers[2])
    internet = family in (socket.AF_INET, socket.AF_INET6)
    if (family == socket.AF_UNIX and kind in _UNIX_KINDS) or (
        internet and kind == socket.SOCK_STREAM and protocol in (0, socket.IPPROTO_TCP)
    ):
        return Proceed
    which = "a netlink" if family == socket.AF_NETLINK else "a datagram" if kind == socket.SOCK_DGRAM else "another"
    # The C library opens the first two to sort a name's addresses, and Go tries Multipath TCP before TCP.
    routine = which != "another" or protocol == 262
    raise Blocked(f"open {which} socket", "only TCP and unix streams are allowed", routine=routine)


def _fast_open(*_: object) -> Answer:
    raise forbidden("connect by TCP Fast Open", errno.EOPNOTSUPP)


def _option(_: Caller, registers: Sequence[int]) -> Answer:
    if (signed(registers[1]), signed(registers[2])) in BARRED_OPTIONS:
        raise forbidden("set a route or TCP Fast Open on a socket", errno.ENOPROTOOPT)
    return Proceed
