"""`from: uri`: the scope of a resource, such as `docs:resource:memo://plans/2027`."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self
from urllib.parse import unquote

from pydantic import model_validator

from kernos.api import Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.spelling import plainly
from kernos.tools.deriver import Underivable
from kernos.tools.files.deriver import PathDeriver
from kernos.tools.template import TemplateDeriver

_URI = re.compile(r"[A-Za-z][\w+.-]*:[^\x00-\x1f\x7f]{0,4096}(?<!\s)")
_DOTS = re.compile(r"[/\\:]\.\.?(?:[/\\?#;]|$)")
_FILE = re.compile(r"file:(?://(?:localhost)?(?=/)|(?!//))(/[^?#\\]*)", re.IGNORECASE)


class UriDeriver(TemplateDeriver):
    """A `file:` URI has the scope of its path, so that protected paths and data classes hold for it."""

    resolve: bool = True

    @model_validator(mode="after")
    def _has_one_argument(self) -> Self:
        if len(self._names) != 1:
            raise ValueError("expected a template with one argument, such as docs:resource:{uri}")
        return self

    @cached_property
    def _paths(self) -> PathDeriver:
        return PathDeriver.model_validate({"arg": self._names[0], "resolve": self.resolve})

    def needs(self) -> dict[str, dict[str, Any]]:
        return {self._names[0]: {"type": "string"}}

    def as_derived(self, pattern: str) -> str:
        """A pattern for its resources, with the escapes that their scopes have."""
        start = self.template.partition("{")[0]
        return start + plainly(pattern[len(start) :]) if pattern.startswith(start) else pattern

    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        uri = args.get(name := self._names[0])
        if not isinstance(uri, str) or not _URI.fullmatch(uri):
            raise Refused("args_invalid", f"the argument {name!r} must be a URI")
        if _DOTS.search(unquote(unquote(uri))):
            raise Underivable("the URI holds `.` or `..`, which servers read in different ways")
        scheme, _, rest = uri.partition(":")
        if scheme.lower() == "file":
            if not (file := _FILE.fullmatch(uri)):
                raise Underivable("expected file:///path, without a host, query or fragment")
            return self._paths.reach(unquote(file[1]), writes)
        # `%61` is `a` to a server, and `%2f` is `%2F`, so neither may lead round a data class.
        key = plainly(rest).replace("*", "%2A")
        scopes = (self._fill({name: f"{scheme.lower()}:{key}"}),)
        return Reach(scopes, scopes if writes else ())
