"""Keeping secrets and bulk out of events, errors and announcements."""

import os
import re
from typing import Any

from kernos.documents import digest, to_sorted_json

MASK = "[masked]"
MAX_TEXT = 4096
"""Longer texts are cut to a digest."""
MAX_VALUE = 16 * 1024
"""So is a larger argument, and arguments that are together larger than four times this."""
_KEPT_OF_TEXT, _SEARCHED_OF_TEXT = 200, 800

_NAMES = (
    r"pass(?:word|wd|phrase|code)|pwd|secrets?|token|authorization|cookies?|credentials?|signature|cvv|cvc"
    r"|(?:api|access|private|secret|signing|encryption)[-_ ]?key(?:[-_]?id)?|session[-_]?id|card[-_]?number"
)
_SHORT_NAMES = r"(?<![a-z])(?:auth|pass|pin|otp|sig)"
_SECRET_NAME = re.compile(
    rf"(?:{_NAMES}|{_SHORT_NAMES})(?:[-_]?(?:hash|value|confirm|confirmation|\d+))?$", re.IGNORECASE
)
_QUOTED = r"""'(?:[^']|'')*'?|"[^"]*"?"""
_LABELLED = re.compile(
    rf"""(
        (?:{_NAMES}|{_SHORT_NAMES}|(?<=[?&])key)["']?\s{{0,8}}[=:]\s{{0,8}}(?:(?:bearer|basic|token)\ )?
      | (?:password|identified\ by)\s{{1,8}}(?=['"])
      | --(?:[a-z]{{1,20}}-)?(?:{_NAMES})\s{{1,8}}
      | \bbearer\ (?=\S{{8}})
      | \ (?:-u|--user)\ ['"]?[^\s:]{{1,64}}:(?!\d+\s)
    )(?:{_QUOTED}|[^\s&;,'"]+)""",
    re.IGNORECASE | re.VERBOSE,
)
_SHAPED = re.compile(
    r"""
        -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY.*
      | (?<=[Cc]ookie:\ )[^\r\n'"]+
      | (?<=://)[^/\s?\#]{1,512}(?=@)
      | \b(?:krt1\.|kcap1\.|kusr1\.|kprf1\.|eyJ)[\w.=-]{16,}
      | \b(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|whsec_|AIza)[\w-]{12,}
      | \b(?:AKIA|ASIA)[A-Z0-9]{16}\b
      | (?P<random>(?<![A-Za-z0-9])(?=[A-Za-z]*+[0-9])(?=[a-z0-9]*+[A-Z])(?=[A-Z0-9]*+[a-z])[A-Za-z0-9]{32,})
    """,
    re.VERBOSE | re.DOTALL,
)
_LINK_PATH = re.compile(r"https?://[^\s?#]+")
# A label and then a sentence. A password can be a word, so its labels are not among these.
_PROSE = re.compile(r"(?i:token|auth|authorization|sig|signature|otp|pin|credentials?): [^\W\d_]{1,15},? [^\W\d_]")
# Part of every match above, in lower case. Most calls hold none, and skip the expressions.
_HINTS = re.compile(
    rb"pass|pwd|secret|token|auth|cookie|credential|sig|cv[vc]|key|session|card|pin|otp|identified|bearer|@"
    rb"|krt1|kcap1|kusr1|kprf1|eyj|sk[-_]|rk[-_]|gh[pousr]_|github_pat|glpat|xox|whsec|aiza|a[ks]ia|-u[ \"]|--user"
)
_ALPHANUMERIC = bytes(ord("a") if chr(byte).isascii() and chr(byte).isalnum() else ord(" ") for byte in range(256))

# PEM, JSON, a token, or bytes in base64 or hex. A long path has a dot, starts with a slash, or is in one letter case.
_NO_NAME = re.compile(
    r"""\n|-----|\{\s*["']|\b(?:krt1\.|kcap1\.|kusr1\.|kprf1\.|eyJ)[\w.=-]{16}"""
    r"|^(?!/[^+=]*$)(?=.*[a-z])(?=.*[A-Z])[\w+/= -]{40,}$|^[0-9A-Fa-f]{40,}$"
)


def file_name(name: str) -> str:
    """Errors quote a file's name. A key in its place, as CI systems give them, is a `ValueError` that does not."""
    if _NO_NAME.search(name) and not os.path.lexists(name):
        raise ValueError("expected a file's name, and this looks like a key or token; save it in a file, and name that")
    return name


def looks_harmless(encoded: bytes) -> bool:
    """Whether masking would surely leave this JSON text as it is."""
    return (
        len(encoded) <= MAX_TEXT
        and not _HINTS.search(encoded.lower())
        and b"a" * 32 not in encoded.translate(_ALPHANUMERIC)
    )


def mask_text(text: str) -> str:
    """What is not Unicode, such as a stray byte on a command line, becomes `?`, so the result can always be stored."""
    encoded = text.encode(errors="replace")
    if len(text) > MAX_TEXT:
        # A secret that starts in the part that is kept must be seen to its end, also if masking has moved it up.
        if len(start := mask_text(text[:_SEARCHED_OF_TEXT])) < _SEARCHED_OF_TEXT:
            start = mask_text(text[:MAX_TEXT])
        return f"{start[:_KEPT_OF_TEXT]}… {cut(encoded)}"
    return _LABELLED.sub(rf"\1{MASK}", _SHAPED.sub(MASK, encoded.decode()))


def mask_comment(text: str) -> str:
    """As `mask_text`, for what a person wrote to be read: a document's link and `token: checked by phone` stay."""
    text = text.encode(errors="replace").decode()
    paths = [range(*link.span()) for link in _LINK_PATH.finditer(text)]
    text = _SHAPED.sub(
        lambda found: found[0] if found["random"] and any(found.start() in p for p in paths) else MASK, text
    )

    def labelled(found: re.Match[str]) -> str:
        is_prose = _PROSE.match(text, found.start()) and found[1].endswith(": ")
        return found[0] if is_prose else found[1] + MASK

    return _LABELLED.sub(labelled, text)


def shortened(start: str, text: str) -> str:
    """What is kept of a long text, given its `start` with some secrets masked already."""
    return f"{mask_text(start[:MAX_TEXT])[:_KEPT_OF_TEXT]}… {cut(text.encode(errors='replace'))}"


def secret_start(word: str, before: str = "") -> int | None:
    """In a program's argument. No quotes say where a secret ends, and its label may be the argument `before`."""
    if before.startswith("-") and names_secret(before):
        return 0
    lead = f" {before[-64:]} "
    found = (each for each in _LABELLED.finditer(lead + word[:MAX_TEXT]) if each.end() > len(lead))
    label = next(found, None) or _LABELLED.search(" " * len(lead) + word[:MAX_TEXT])
    return max(0, label.end(1) - len(lead)) if label else None


def _mask_word(word: str, before: str) -> str:
    start = secret_start(word, before)
    return mask_text(word) if start is None else mask_text(word[:start]) + MASK


def cut(raw: bytes) -> str:
    return f"[cut: {len(raw)} bytes, sha256:{digest(raw)}]"


def mask_args(args: dict[str, Any]) -> dict[str, Any]:
    """The arguments as they may be kept: exact, but for what looks secret or is big."""
    if len(args) <= 1024:
        bounded = {name: _bounded(value) for name, value in args.items()}
        # Masking is the slow part, so it is not spent on what would be cut anyway.
        if sum(map(_size_kept, bounded.values())) <= 4 * MAX_VALUE:
            kept = _mask(bounded)
            if len(to_sorted_json(kept)) <= 4 * MAX_VALUE:
                return dict(kept)
    return {"*": cut(to_sorted_json(args))}


def mask_secrets(values: dict[str, Any]) -> dict[str, Any]:
    """As `mask_args`, for values whose size is bounded already. Only long texts are cut."""
    return values if looks_harmless(to_sorted_json(values)) else dict(_mask(values))


def _bounded(value: Any) -> Any:
    if isinstance(value, dict | list) and len(encoded := to_sorted_json(value)) > MAX_VALUE:
        return cut(encoded)
    return value


def _size_kept(value: Any) -> int:
    return _KEPT_OF_TEXT if isinstance(value, str) and len(value) > MAX_TEXT else len(to_sorted_json(value))


def _mask(value: Any) -> Any:
    if isinstance(value, str):
        return mask_text(value)
    if isinstance(value, dict):
        # Headers and variables often come as {"name": "Authorization", "value": …}.
        named = names_secret(value.get("name")) or names_secret(value.get("key"))
        return {
            mask_text(key): MASK if names_secret(key) or (named and key == "value") else _mask(item)
            for key, item in value.items()
        }
    if isinstance(value, list):
        # So do ["--password", …] and ["Authorization", …].
        labels = ["", *value]
        return [
            MASK
            if names_secret(label) and (label.startswith("-") or len(value) == 2)
            else _mask_word(item, label)
            if label in ("-u", "--user") and isinstance(item, str)
            else _mask(item)
            for label, item in zip(labels, value, strict=False)
        ]
    return value


def names_secret(name: Any) -> bool:
    return isinstance(name, str) and _SECRET_NAME.search(name[-64:]) is not None
