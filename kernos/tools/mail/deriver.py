"""`from: email`: every recipient of a mail.

The tool's own library reads the text again. So a text passes only if a parser of RFC 5322, one that first decodes its
encoded words, and one that merely looks for `@` all find the same addresses.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any
from unicodedata import normalize

from pydantic import BeforeValidator, Field

from kernos import deadline
from kernos.api import Reach
from kernos.errors import Refused
from kernos.remit.claims import Claims
from kernos.remit.patterns import MAIL_SCOPE
from kernos.remit.spelling import CONTROL, mail_address
from kernos.tools.deriver import Deriver, Underivable, check_count

_LONGEST_PARSED, _MOST_MARKS = 16_384, 2000
_BETWEEN_WORDS = re.compile(r'[\s<>,;:()"]+')
_UNCLEAR = (
    "mail libraries could read other recipients in it; write bob@corp.example or "
    '"Doe, Bob" <bob@corp.example>, with commas between'
)


class EmailDeriver(Deriver):
    arg: Annotated[
        tuple[str, ...], BeforeValidator(lambda arg: [arg] if isinstance(arg, str) else arg), Field(min_length=1)
    ]
    """Any of them may be left out, as long as the mail has a recipient."""

    def needs(self) -> dict[str, dict[str, Any]]:
        return {name: {"type": ["string", "array"], "items": {"type": "string"}} for name in self.arg}

    @property
    def needs_all(self) -> bool:
        return len(self.arg) == 1 and not self.optional

    def derive(self, args: Mapping[str, Any], writes: bool, remit: Claims) -> Reach:
        found: dict[str, None] = {}
        for name, value in self.given(args).items():
            texts = value if isinstance(value, list) else [value]
            if not all(isinstance(text, str) for text in texts):
                raise Refused("args_invalid", f"the argument {name!r} must be a text or a list of texts")
            check_count(len(texts))
            for text in dict.fromkeys(texts):
                deadline.check()
                try:
                    found.update(dict.fromkeys(MAIL_SCOPE + address for address in recipients(text)))
                except ValueError as error:
                    raise Underivable(f"the argument {name!r}: {error}") from None
                check_count(len(found))
        if not found and not self.optional:
            raise Refused("args_invalid", f"the mail has no recipient in {' or '.join(map(repr, self.arg))}")
        return Reach(tuple(found), tuple(found) if writes else ())


def recipients(text: str) -> list[str]:
    """The addresses in the value of one header, or `ValueError`."""
    if CONTROL.search(text):
        raise ValueError("it holds a line break or another control character, which could start a header")
    check_count(text.count("@") // 2)
    # Bare addresses need no parser, which would take longer than the rest of the decision.
    with suppress(ValueError):
        return [mail_address(part) for each in text.split(",") if (part := each.strip(" "))]
    # The parser's time grows with the square of these.
    if len(text) > _LONGEST_PARSED or sum(map(text.count, '",;:(<')) > _MOST_MARKS:
        raise Refused("request_too_large", "the text of named recipients is too long; give them as a list of texts")
    written = _parsed(text)
    if "=?" in text and _parsed(_decoded(text)) != written:
        raise ValueError(_UNCLEAR)
    return [mail_address(address) for address in written]


def _parsed(text: str) -> list[str]:
    from email.errors import NonASCIILocalPartDefect, ObsoleteHeaderDefect
    from email.policy import default

    try:
        header = default.header_factory("to", text)
    except Exception:  # noqa: BLE001 - on broken text the parser raises errors of many kinds
        raise ValueError(_UNCLEAR) from None
    # `John Q. Public` and a comma at the end are obsolete, but common.
    broken = any(not isinstance(each, ObsoleteHeaderDefect | NonASCIILocalPartDefect) for each in header.defects)
    written = [f"{each.username}@{each.domain}" for each in header.addresses]
    plain = normalize("NFKC", text)
    brackets = re.findall(r"<([^<>]*)", plain)
    if broken or "\\" in text or _seen(plain) != _seen(normalize("NFKC", " ".join(written))):
        raise ValueError(_UNCLEAR)
    if not all(address in text for address in written) or not all(map(_seen, brackets)):
        raise ValueError(_UNCLEAR)
    return written


def _seen(text: str) -> set[str]:
    """Every word that looks like an address. Outlook repeats one as the name, in single quotes."""
    return {word.strip("'").lower() for word in _BETWEEN_WORDS.split(text) if "@" in word and word != "@"}


def _decoded(text: str) -> str:
    from email.policy import default

    header = default.header_factory("subject", text)
    if header.defects or CONTROL.search(header) or "=?" in header:
        raise ValueError(_UNCLEAR)
    return str(header)
