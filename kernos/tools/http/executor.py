"""One HTTP request, to the URL that was decided. A redirect is returned, never followed here.

The connection goes only to addresses that were checked. A host gets only its own credentials, and an answer that
repeats one has it masked.
"""

import errno
import re
from base64 import b64encode
from contextlib import closing
from time import monotonic
from typing import Any
from urllib.parse import quote

import ada_url
import requests
import urllib3
from requests.structures import CaseInsensitiveDict
from w3lib import encoding

from kernos.api import EffectFailed, Intent
from kernos.documents import to_json
from kernos.masking import MASK
from kernos.remit.patterns import HOST_SCOPE, URL_SCOPE
from kernos.tools.http.pinning import Line, PinnedAdapter
from kernos.tools.http.route import route
from kernos.tools.http.settings import HttpRun
from kernos.tools.runner import Runner

_CHUNK = 64 * 1024
_SHORTEST_SECRET = 8
_MOST_IN_HEADERS = 128 * 1024
_MARKUP = re.compile(r"\s*(?:$|[^;]*[/+](?:html|xml)\b)", re.IGNORECASE)
_TEXT = re.compile(
    r"\s*(?:text/|[^;]*[/+-](?:(?:nd)?json|xml|yaml|csv|javascript|urlencoded)\s*(?:;|$))", re.IGNORECASE
)


def send(kernel: Runner, intent: Intent, run: HttpRun) -> dict[str, Any]:
    target, deadline = intent.reach.targets[0], monotonic() + run.timeout
    url = ada_url.URL(target)
    secure, host, name = url.protocol == "https:", url.host, url.hostname.strip("[]")
    port, scope = int(url.port or (443 if secure else 80)), HOST_SCOPE + host
    spellings = {scope, f"{scope}*", f"{HOST_SCOPE}{url.hostname}*", f"{HOST_SCOPE}{url.hostname}:*"}
    named = not spellings.isdisjoint(intent.remit.scopes) or any(
        pattern.startswith(f"{URL_SCOPE}{host}/") for pattern in intent.remit.scopes
    )
    way = route(name, port, secure, named, run.private_networks(host, url.hostname), kernel.config.proxy, run.timeout)
    path = target if way.forwarded else target.removeprefix(url.origin)

    credentials = run.credentials(url.protocol.removesuffix(":"), host, name) | (way.login if way.forwarded else {})
    request = _request(target, host, intent.args, credentials, run.method)
    secrets = _spellings(credentials)
    with closing(Line(way, deadline)) as line:
        try:
            with closing(PinnedAdapter(name, port, path, line, secure, run.ca_bundle)) as adapter:
                response = adapter.send(request, stream=True, timeout=run.timeout)
                with response:
                    if sum(len(key) + len(value) for key, value in response.headers.items()) > _MOST_IN_HEADERS:
                        raise OSError(errno.EMSGSIZE, f"the answer's headers are over {_MOST_IN_HEADERS} bytes")
                    # Reading a little too much lets a credential that straddles the limit be masked whole.
                    body, whole = _body(response, run.max_output + max(map(len, secrets), default=0))
            if monotonic() >= deadline:
                raise TimeoutError
        except (OSError, ValueError, urllib3.exceptions.HTTPError) as error:
            cause = run.timed_out if monotonic() >= deadline else _cause(error)
            if run.writes and line.ready:
                raise EffectFailed(f"{host} may have acted on the request, but {cause}", "partial") from None
            raise EffectFailed(f"the request to {host} failed: {cause}") from None

    headers = {key.lower(): value for key, value in response.headers.items() if key.lower() != "set-cookie"}
    for secret in secrets:
        body = body.replace(secret.encode(), MASK.encode().ljust(0 if whole else len(secret)))
        headers = {key: value.replace(secret, MASK) for key, value in headers.items()}
    truncated = not whole or len(body) > run.max_output
    text = _decoded(body[: run.max_output], headers.get("content-type", ""), truncated)
    return {"url": target, "status": response.status_code, "headers": headers, **text, "truncated": truncated}


def _request(
    target: str, host: str, args: dict[str, Any], credentials: dict[str, str], method: str
) -> requests.PreparedRequest:
    """Built by hand, since preparing would respell the URL that was decided."""
    request = requests.PreparedRequest()
    request.method, request.url = method, target
    request.headers = CaseInsensitiveDict({"Host": host, "User-Agent": "kernos", "Accept": "*/*"})
    if method in ("POST", "PUT", "PATCH") or "json" in args or "body" in args:
        body = request.body = to_json(args["json"]) if "json" in args else args.get("body", "").encode()
        request.headers["Content-Type"] = "application/json" if "json" in args else "text/plain; charset=utf-8"
        request.headers["Content-Length"] = str(len(body))
    request.headers.update({**args.get("headers", {}), "Accept-Encoding": "gzip", "Connection": "close"})
    request.headers.update(credentials)
    return request


def _spellings(credentials: dict[str, str]) -> list[str]:
    """How a server that echoes a request would show its credentials, longest first."""
    secrets = {part for value in credentials.values() for part in (value, value.rpartition(" ")[2])}
    # A server shows a cookie, or the `token="…"` of a scheme, by its value alone.
    secrets |= {part for value in credentials.values() for part in re.findall(r'="?([^\s";,]+)', value)}
    spellings = {
        spelling
        for secret in secrets
        if len(secret) >= _SHORTEST_SECRET and not secret.startswith(("application/", "text/"))
        for spelling in (secret, quote(secret, safe=""), to_json(secret)[1:-1].decode(), secret.replace("/", "\\/"))
    }
    return sorted(spellings, key=len, reverse=True)


def _body(response: requests.Response, most: int) -> tuple[bytes, bool]:
    """Counted after decompression, which urllib3 does no further ahead than it is asked to."""
    body = bytearray()
    for chunk in response.raw.stream(_CHUNK, decode_content=True):
        body += chunk
        if len(body) > most:
            return bytes(body), False
    return bytes(body), True


def _decoded(body: bytes, content_type: str, truncated: bool) -> dict[str, str]:
    """In the charset that the answer declares, else UTF-8. What that would spoil is given exactly, in base64."""
    inner = encoding.html_body_declared_encoding(body) if _MARKUP.match(content_type) else None
    charset = encoding.read_bom(body)[0] or encoding.http_content_type_encoding(content_type) or inner or "utf-8"
    text = encoding.to_unicode(body, charset).removeprefix("\ufeff").removesuffix("\ufffd" if truncated else "")
    # A stray byte does a page no harm. Any other kind of file needs every one.
    strays = text.count("\ufffd") - body.count("\ufffd".encode())
    if strays > (len(text) // 10 + 1 if _TEXT.match(content_type) else 0):
        return {"body": b64encode(body).decode(), "encoding": "base64"}
    return {"body": text}


def _cause(error: BaseException) -> str:
    """The libraries' own messages quote the URL and the headers."""
    seen: BaseException | None = error
    while seen is not None:
        if message := getattr(seen, "verify_message", None):
            return f"its certificate was not accepted: {message}"
        if isinstance(seen, OSError) and isinstance(seen.strerror, str) and isinstance(seen.errno, int):
            return seen.strerror
        seen = seen.__cause__ or seen.__context__
    return "the answer was cut short, or was not HTTP"
