"""The installed `kernos serve`, on a free loopback port."""

import json
import socket
import subprocess
import tempfile
import threading
import uuid
from contextlib import closing, contextmanager
from time import time

from kernos.config import load
from kernos.network import direct_session
from kernos.store import users
from kernos.store.database import open_database
from tests.support.engines import eventually
from tests.support.site import KERNOS

READ = {"tool": "http.get", "args": {"url": "https://api.example/report"}}
GATED = """package kernos.policies.gated

require_approval contains {"reason": "large_payment", "approver": {"role": "finance_admin"}} if {
	input.call.kind == "payment.issue"
	input.call.amount >= 5000
}
"""


class Served:
    """`with Served(site) as service:`. Further arguments are options of the command."""

    def __init__(self, site, *options, verify=True):
        self.site, self._options, self._verify = site, options, verify

    def __enter__(self):
        self._log = tempfile.NamedTemporaryFile("w+")
        command = [KERNOS, "serve", "--listen", "127.0.0.1:0", "--json", *self._options]
        self.process = subprocess.Popen(command, cwd=self.site.folder, stdout=subprocess.PIPE, stderr=self._log)
        try:
            line = self.process.stdout.readline()
            assert line, self.log
            self.url = json.loads(line)["url"]
            self.port = int(self.url.rpartition(":")[2])
            self.get("/v1/keys")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.communicate(timeout=60)
        self._log.close()

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def request(self, method, path, token=None, headers=None, **options):
        headers = ({"authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        with direct_session() as session:
            options |= {"headers": headers, "timeout": 60, "allow_redirects": False, "verify": self._verify}
            return session.request(method, self.url + path, **options)

    def get(self, path, token=None, **options):
        return self.request("GET", path, token, **options)

    def post(self, path, body=None, token=None, **options):
        return self.request("POST", path, token, json=body, **options)

    def decide(self, remit_token, **call):
        response = self.post("/v1/decide", {"remit_token": remit_token, **READ, **call})
        assert response.status_code == 200
        return response.json()

    def hold(self, remit_token=None, **args):
        """A payment that awaits a finance_admin, on a site with the GATED policy: its request and its approval id."""
        call = {"tool": "payments.issue", "args": {"account": "acme", "amount": 9000, **args}}
        request = {"remit_token": remit_token or self.site.token(policy_set=["gated"]), **call}
        return request, self.decide(**request)["approval_id"]

    def user(self, id=None, *roles, operator=False):
        """A new person's token."""
        person = users.Person(id or f"u-{uuid.uuid4().hex}", list(roles), operator, None)
        with self.store() as database:
            return users.add(database, person, time(), "test")

    def store(self):
        return closing(open_database(load(self.site.config).store_location()))

    def until_ready(self):
        eventually(lambda: self.get("/v1/health").status_code == 200)


def refusal(response):
    return response.status_code, response.json()["reason"]


def descendants(pid):
    """Each process below this one, as its id and command line."""
    listing = subprocess.run(["ps", "-axww", "-o", "pid=,ppid=,args="], capture_output=True, text=True).stdout
    rows = [(int(row[0]), int(row[1]), row[2]) for row in (line.split(None, 2) for line in listing.splitlines())]
    found, parents = {}, {pid}
    while children := {child: args for child, parent, args in rows if parent in parents}:
        found |= children
        parents = set(children)
    return found


@contextmanager
def serving(kernel, around=lambda app: app, **options):
    """The service in a thread of this process, so that a test can move its clock. Gives its URL."""
    import uvicorn

    from kernos.gateway.http.app import Application

    config = uvicorn.Config(around(Application(kernel)), lifespan="off", log_level="critical", **options)
    server, listener = uvicorn.Server(config), socket.create_server(("127.0.0.1", 0))
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"{'https' if config.is_ssl else 'http'}://localhost:{listener.getsockname()[1]}"
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield url
    finally:
        server.should_exit = server.force_exit = True
        thread.join()
