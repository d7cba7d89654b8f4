"""What stands around a deployed console, on loopback: a real OpenID provider, and nginx ending TLS."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from jwt.algorithms import RSAAlgorithm

from tests.support.effects import certificate
from tests.support.engines import eventually, signing_key
from tests.support.mcp_servers import from_npm
from tests.support.needs import need


@contextmanager
def identity_provider(clients, people):
    """Yields its issuer. `people` maps each login to its claims, which only the userinfo endpoint gives."""
    node, packages = from_npm(("oidc-provider@9.16.1",))
    key = RSAAlgorithm.to_jwk(signing_key("idp"), as_dict=True)
    del key["key_ops"]
    settings = json.dumps({"clients": clients, "people": people, "key": key})
    command = [
        node,
        Path(__file__).with_name("identity_provider.mjs"),
        packages / "oidc-provider/lib/index.js",
        settings,
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.strip() for line in process.stdout if line.startswith("http://"))
        finally:
            process.kill()


@contextmanager
def tls_proxy(folder, name, port, replicas):
    """Sends each request to the next of these ports, with nginx's default `Host`. Yields a reader of its log."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    need(program, "nginx")
    certificate(folder / "tls.pem", name)
    temporary = "".join(f"{use}_temp_path {folder};" for use in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid {folder}/pid; events {{}}
        http {{
            {temporary} log_format short '$upstream_addr $uri'; access_log {folder}/log short;
            upstream localhost {{ {"".join(f"server 127.0.0.1:{each};" for each in replicas)} }}
            server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate {folder}/tls.pem; ssl_certificate_key {folder}/tls.pem;
                location / {{ proxy_pass http://localhost; }}
            }}
        }}""")
    with subprocess.Popen([program, "-e", "stderr", "-c", folder / "nginx.conf"]) as process:
        try:
            eventually(lambda: (folder / "pid").exists() or process.poll() is not None)
            yield lambda: [line.split() for line in (folder / "log").read_text().splitlines()]
        finally:
            process.kill()
