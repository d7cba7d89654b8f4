"""Console addresses that reach no page. A person is looking, so they get a page all the same."""

import re
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from kernos.errors import Refused
from kernos.gateway.console.rendering import HEADERS, render
from kernos.gateway.console.sessions import ROOT
from kernos.gateway.http.wire import status_of

_BASE = re.compile(rf"{ROOT}(?:/~[0-9a-f]+)?(?=/|$)")


def is_console(path: str) -> bool:
    return _BASE.match(path) is not None


def refusal_page(path: str, refusal: Refused) -> Response:
    home = base[0] if (base := _BASE.match(path)) else ROOT
    return render("refused", status_of(refusal.reason), session=None, refusal=refusal, home=home)


def no_page(request: Request, status: int) -> Response:
    path, query = request.scope["path"], request.url.query
    if status == 405:
        return refusal_page(path, Refused("method_not_allowed", "this address cannot be opened in that way"))
    if path.endswith("/"):
        return RedirectResponse(quote(path.rstrip("/")) + (query and f"?{query}"), 307, HEADERS)
    return refusal_page(path, Refused("not_found", "the console has no page at this address"))
