"""Reading a call's amount and currency from its arguments."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from kernos.documents import whole
from kernos.errors import Refused

MAX_AMOUNT = 10**30
_DIGITS = re.compile(r"[0-9]{1,30}(\.[0-9]{1,30})?")
_CURRENCY_NAME = re.compile(r"(.*[-_])?(currency([-_]?code)?|ccy)", re.IGNORECASE)
_CURRENCY = re.compile(r"[^\x00-\x1f\x7f]{1,32}")
_DECLARING_MORE = {"$ref", "allOf", "anyOf", "oneOf", "if", "dependentSchemas", "patternProperties"}


class Money:
    def __init__(self, amount: str, currency: str | None, schema: Mapping[str, Any] | None) -> None:
        """`amount` and `currency` name arguments. Without `currency`, any that is called so counts."""
        self._amount, self._currency = amount, currency
        described = {name: its for name, its in (schema or {}).get("properties", {}).items() if isinstance(its, dict)}
        self._defaults = {name: its["default"] for name, its in described.items() if "default" in its}
        stated = described.get(amount, {})
        self.may_be_text = any("string" in each.get("type", "") for each in (stated, *_choices(stated)))
        self.currencies = self._listed(schema or {})
        """All that `currency` can return, if the schema's one argument for it has an `enum`."""

    def amount(self, args: Mapping[str, Any]) -> int | float:
        amount = args.get(self._amount)
        if self.may_be_text and isinstance(amount, str) and _DIGITS.fullmatch(amount):
            exact = whole(Decimal(amount))
            amount = exact if isinstance(exact, int) else float(exact)
            if Decimal(repr(amount)) != exact:
                raise Refused("args_invalid", f"the argument {self._amount!r} has more digits than a number keeps")
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < MAX_AMOUNT:
            example = ', such as "1200.50"' * self.may_be_text
            raise Refused("args_invalid", f"the argument {self._amount!r} must be a number, zero or more{example}")
        return amount

    def currency(self, args: Mapping[str, Any]) -> str | None:
        """In upper case. None if the call names none."""
        named = set()
        for name, value in {**self._defaults, **args}.items():
            if self._is_currency(name) and value not in (None, ""):
                if type(value) not in (str, int) or not _CURRENCY.fullmatch(code := str(value).strip().upper()):
                    raise Refused("args_invalid", f"the argument {name[:80]!r} must be a currency's code, such as USD")
                named.add(code)
        # As in an exchange. Which of them the amount is in cannot be told, so it counts as a currency of its own.
        currency = "/".join(sorted(named))[:64] or None
        if self.currencies and currency not in self.currencies:
            # The policy checks rely on the list, so an undeclared argument must not lead round it.
            raise Refused("args_invalid", "an argument that the tool does not declare names another currency")
        return currency

    def reads(self, name: str) -> bool:
        return name == self._amount or self._is_currency(name)

    def _is_currency(self, name: str) -> bool:
        return name == self._currency if self._currency else bool(_CURRENCY_NAME.fullmatch(name))

    def _listed(self, schema: Mapping[str, Any]) -> tuple[str | None, ...]:
        declared = [(name, its) for name, its in schema.get("properties", {}).items() if self._is_currency(name)]
        if len(declared) != 1 or (not self._currency and schema.keys() & _DECLARING_MORE):
            return ()
        name, its = declared[0]
        if not isinstance(its, dict) or not its.get("enum"):
            return ()
        values = [*its["enum"], *([] if name in schema.get("required", ()) else [its.get("default")])]
        return tuple(dict.fromkeys(None if value in (None, "") else str(value).strip().upper() for value in values))


def _choices(schema: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [each for key in ("anyOf", "oneOf") for each in schema.get(key, ()) if isinstance(each, dict)]
