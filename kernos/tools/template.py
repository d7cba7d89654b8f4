"""`from: template`: a scope with the call's arguments filled in, such as `payments:account:{account}`."""

import re
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from math import prod
from typing import Any

from pydantic import field_validator

from kernos.api import Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.patterns import HOST_SCOPE, URL_SCOPE, normalised
from kernos.tools.deriver import Deriver, Underivable, check_count

_MOST_TEXT = 2 * 2**20
_FIELD = re.compile(r"\{([^{}]+)\}")
_VALUE = re.compile(r"[^:*\x00-\x1f\x7f]{1,1024}")
_NAME = re.compile(r"[\w-]{1,255}(\.[\w-]{1,255}){0,32}")


class TemplateDeriver(Deriver):
    template: str

    @field_validator("template")
    @classmethod
    def _is_a_scope(cls, template: str) -> str:
        if not re.fullmatch(r"[^:*{}]+:[^:*{}]+:[^*{}]+", _FIELD.sub("x", template)) or template.startswith("{"):
            raise ValueError("expected system:kind:key with no `*`, such as payments:account:{account}")
        return template

    @cached_property
    def _names(self) -> list[str]:
        return list(dict.fromkeys(_FIELD.findall(self.template)))

    def needs(self) -> dict[str, dict[str, Any]]:
        value = {"type": ["string", "integer", "array"], "items": {"type": ["string", "integer"]}}
        return dict.fromkeys(self._names, value)

    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        choices = [self._values(name, args.get(name)) for name in self._names]
        check_count(count := prod(map(len, choices)))
        if sum(count // len(texts) * sum(map(len, texts)) for texts in choices) > _MOST_TEXT:
            raise Refused("request_too_large", "the call's scopes would be longer than the limit of 2 MiB")
        scopes = tuple({self._fill(dict(zip(self._names, values, strict=True))): None for values in product(*choices)})
        return Reach(scopes, scopes if writes else ())

    def _fill(self, values: Mapping[str, str]) -> str:
        return normalised(_FIELD.sub(lambda field: values[field[1]], self.template))

    def _values(self, name: str, value: Any) -> list[str]:
        values = value if isinstance(value, list) else [value]
        if not values or any(type(item) not in (str, int) for item in values):
            fault = "is missing" if value is None else "must be a text, a whole number or a non-empty list of them"
            raise Refused("args_invalid", f"the argument {name!r} {fault}")
        texts = [str(item) for item in values]
        if not all(map(_VALUE.fullmatch, texts)):
            raise Underivable(f"the argument {name!r} is empty, too long, or holds `:`, `*` or a control character")
        # In a path or a host, `../x` or `x/#` would name another place than the scope does.
        if self.template.startswith(("fs:path:", HOST_SCOPE, URL_SCOPE)) and not all(map(_NAME.fullmatch, texts)):
            raise Underivable(f"the argument {name!r} must be a plain name, since it is part of a path or host")
        return texts
