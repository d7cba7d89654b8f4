"""A folder with keys, a configuration and policies, as a user would have."""

import json
import subprocess
import sys
import time
import uuid
from pathlib import Path

import yaml

from kernos import Kernel
from kernos.config import load
from kernos.remit.keys import PrivateKey, encode

KERNOS = Path(sys.executable).with_name("kernos")

TOOLS = {
    "ledger.query": {"writes": False, "scopes": [{"from": "sql", "arg": "query", "dialect": "postgres"}]},
    "ledger.execute": {"writes": True, "scopes": [{"from": "sql", "arg": "query", "dialect": "postgres"}]},
    "http.get": {"writes": False, "scopes": [{"from": "url", "arg": "url"}]},
    "fs.read": {"writes": False, "scopes": [{"from": "path", "arg": "path"}]},
    "fs.walk": {"writes": False, "scopes": [{"from": "path", "arg": "path", "as": "tree"}]},
    "fs.write": {"writes": True, "system_of_record": False, "scopes": [{"from": "path", "arg": "path"}]},
    "clock.now": {"writes": False, "scopes": "none"},
    "model.search": {"writes": False, "scopes": "none", "cost": {"usd": 0.1, "tokens": 10}},
    "payments.issue": {
        "writes": True,
        "kind": "payment.issue",
        "amount": "amount",
        "scopes": [{"from": "template", "template": "payments:account:{account}"}],
        "args": {"type": "object", "required": ["account"], "properties": {"account": {"type": "string"}}},
    },
}
CLAIMS = {
    "tools": ["ledger.*", "http.*", "fs.*", "clock.*", "model.*", "payments.*"],
    "scopes": ["sql:table:invoices", "http:host:api.example", "clock:*", "model:*", "payments:account:*"],
    "autonomy": "autonomous",
    "requested_by": {"id": "u-ana", "role": "ap_clerk", "manager": "u-tom"},
}
MANAGER = {"id": "u-tom", "role": "manager"}
FINANCE = {"id": "u-fay", "role": "finance_admin"}


class Clock:
    """The real time, plus what a test has skipped."""

    def __init__(self):
        self.skipped = 0

    def __call__(self):
        return time.time() + self.skipped

    def skip(self, seconds):
        self.skipped += seconds


class Site:
    """`rego` maps file names to policy text; further keywords are keys of kernos.yaml. Tools may use `files`."""

    def __init__(self, top, rego=None, **settings):
        self.folder, self.files = top.resolve() / "config", top.resolve() / "files"
        self.config = self.folder / "kernos.yaml"
        self.files.mkdir(parents=True)
        (self.folder / "policies").mkdir(parents=True)
        self.key = PrivateKey.generate()
        self.key.write(self.folder / "issuer")
        for name, text in (rego or {}).items():
            (self.folder / "policies" / name).write_text(text)
        self.settings = {"keys": ["issuer.pub"], "signing_key": "issuer.key", "policies": ["policies"], "tools": TOOLS}
        self.configure(**settings)

    def configure(self, **settings):
        """A value of None removes the key."""
        self.settings = {key: value for key, value in {**self.settings, **settings}.items() if value is not None}
        self.config.write_text(yaml.safe_dump(self.settings))

    def kernel(self, clock=time.time):
        return Kernel(load(self.config), clock=clock)

    def token(self, **claims):
        """A token such as another krt1 issuer would mint: no Kernel or store takes part."""
        stamp = {"rid": f"rem_{uuid.uuid4().hex}", "exp": int(time.time()) + 7 * 86400}
        payload = json.dumps({**stamp, **CLAIMS, **claims}).encode()
        return f"krt1.{encode(payload)}.{encode(self.key.sign(payload))}.{self.key.key_id}"

    def run(self, *args, input="", **options):
        """The installed `kernos` program, in the configuration's folder."""
        command = [KERNOS, *map(str, args)]
        return subprocess.run(
            command,
            input=input,
            capture_output=True,
            text=isinstance(input, str),
            cwd=self.folder,
            timeout=120,
            **options,
        )
