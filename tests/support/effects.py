"""Things for executors to act on: databases and loopback servers that a test owns."""

import shutil
import socket
import sqlite3
import ssl
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from kernos.executors import invoke
from kernos.tools.shell.settings import cannot_confine
from tests.support.needs import need

LEDGER = """
    create table invoices (id integer primary key, amount integer check (amount >= 0), note text);
    create table payroll (name text, salary integer);
    insert into invoices values (1, 100, 'first'), (2, 250, 'second');
    insert into payroll values ('ana', 9000);
"""


def need_sandbox(*programs):
    """The programs must be where a confined command looks for them."""
    need(not cannot_confine(), f"a sandbox: {cannot_confine()}")
    for program in programs:
        need(shutil.which(program, path="/usr/local/bin:/usr/bin:/bin"), program)


def call(kernel, token, tool, args, **request):
    return invoke(kernel, {"remit_token": token, "tool": tool, "args": args, **request})


def sqlite_run(database, script):
    with closing(sqlite3.connect(database)) as connection:
        connection.executescript(script)


def sqlite_rows(database, query):
    with closing(sqlite3.connect(database)) as connection:
        return connection.execute(query).fetchall()


def certificate(file, name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    day = timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(signed.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


class Seen(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes


class WebServer:
    """Records what it is sent. `routes` maps a path to (status, headers, body), or to a function of the handler."""

    def __init__(self, context=None):
        self.seen, self.routes = [], {}
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def answer(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                path = self.requestline.split()[1]
                outer.seen.append(Seen(self.command, path, {k.lower(): v for k, v in self.headers.items()}, body))
                route = outer.routes.get(self.path, (200, {}, b"ok"))
                if callable(route):
                    route(self)
                    return
                status, headers, body = route
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_POST = do_DELETE = do_PUT = do_PATCH = answer  # noqa: N815

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            def server_bind(self):
                """Without the reverse look-up of the base class."""
                self.socket.bind(self.server_address)

            def handle_error(self, *_):
                """Clients hang up on purpose here."""

        self._server = Server(("127.0.0.1", 0), Handler)
        if context:
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.socket.getsockname()[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url, self.scope = f"http://{self.host}", f"http:host:{self.host}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def reset(self):
        self.seen.clear()
        self.routes.clear()
        return self


class Network:
    """Names resolve from `names` alone, one answer a look-up and the last for ever, and TCP connects only to
    the given loopback ports. Any other attempt is noted in `blocked`, so a failing guard still contacts nothing."""

    def __init__(self, monkeypatch, *ports):
        self.names, self.lookups, self.blocked = {}, [], []
        connect = socket.socket.connect

        def resolve(name, port, *_, **__):
            self.lookups.append(name)
            answers = self.names.get(name) or ([name] if name == "127.0.0.1" else None)
            if not answers:
                raise socket.gaierror(socket.EAI_NONAME, "not known")
            answer = answers.pop(0) if len(answers) > 1 else answers[0]
            return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in answer.split()]

        def guarded(line, address):
            if line.family != socket.AF_UNIX and (address[0] != "127.0.0.1" or address[1] not in ports):
                self.blocked.append(address[:2])
                raise ConnectionRefusedError(111, "Connection refused")
            return connect(line, address)

        monkeypatch.setattr(socket, "getaddrinfo", resolve)
        monkeypatch.setattr(socket.socket, "connect", guarded)
