"""Turning facts into pages. Whatever a template prints is escaped, and its invisible characters are shown."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from kernos.api import approvers
from kernos.documents import to_json
from kernos.gateway.console.lettering import lettered, mark
from kernos.gateway.http.wire import PRIVATE
from kernos.visible import is_invisible, visible

HEADERS = PRIVATE | {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-frame-options": "DENY",
}

_UNUSUAL = re.compile(r"[^ -~]")


def _marked(match: re.Match[str]) -> str:
    return mark(match[0]) if is_invisible(match[0]) else match[0]


def as_text(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    return Markup(_UNUSUAL.sub(_marked, escape("" if value is None else value)))


def _moment(at: float) -> str:
    return f"{datetime.fromtimestamp(min(at, 253402300799), UTC):%Y-%m-%d %H:%M:%S} UTC"


def _span(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{round(seconds / length)} {unit}"
    return f"{max(round(seconds), 0)} s"


def _number(value: float | Decimal) -> str:
    return f"{Decimal(str(value)).normalize():,f}"


def _amount(value: float | Decimal, currency: str | None = None) -> str:
    """With every digit that it has, and at least two after a point."""
    whole, _, fraction = f"{Decimal(str(value)):,f}".partition(".")
    digits = f"{whole}.{fraction.rstrip('0'):0<2}" if fraction.strip("0") else whole
    return f"{digits} {currency}" if currency else digits


def _short(text: object, length: int = 300) -> str:
    return str(text) if len(str(text)) <= length else f"{str(text)[:length]}…"


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    finalize=as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    amount=_amount,
    approvers=approvers,
    json=lambda value: to_json(value).decode(),
    lettered=lettered,
    moment=_moment,
    span=_span,
    number=_number,
    short=_short,
    visible=visible,
    quoted=partial(quote, safe=""),
)


def render(template: str, status: int = 200, /, **facts: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(facts), status, HEADERS)
