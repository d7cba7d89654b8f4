"""Which of a server's settings are secrets, and finding them in what it says."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from urllib.parse import quote, unquote

from kernos.documents import to_json
from kernos.masking import MASK, MAX_TEXT, mask_text, names_secret, secret_start

_SHORTEST = 12
"""A shorter one may be an ordinary word, whose masking would spoil results."""
_SECRET_WORDS = {"token", "secret", "password", "passwd", "apikey", "key", "keys", "pat", "pw", "jwt", "dsn", "webhook"}
_ABOUT_ONE = {"id", "file", "path", "dir", "name", "type", "limit", "prefix", "endpoint"}
"""The last word of a name such as TOKEN_FILE."""
_RANDOM = re.compile(r"(?=[A-Za-z]*+\d)(?=\d*+[A-Za-z])[A-Za-z0-9]{12}")


def _words(name: str) -> list[str]:
    return re.split(r"[\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def is_secret(name: str, value: str) -> bool:
    """By its name or its form."""
    words = _words(name)
    is_named = names_secret(name) or (words[-1] not in _ABOUT_ONE and not _SECRET_WORDS.isdisjoint(words))
    return is_named or mask_text(value) != value


def may_be_secret(name: str, value: str) -> bool:
    """Also what merely looks random, as an id does too."""
    is_random = not value.startswith(("/", "~", ".")) and "@sha256:" not in value and bool(_RANDOM.search(value))
    return is_secret(name, value) or (is_random and _words(name)[-1] not in _ABOUT_ONE)


def among(words: Sequence[str]) -> Iterator[str]:
    """The secrets in a command, or in any texts: what follows a label, a URL's password, a token of a known form."""
    for before, word in pairwise(["", *(each[:MAX_TEXT] for each in words)]):
        if (start := secret_start(word, before)) is not None:
            yield word[start:]
        around = map(re.escape, mask_text(word).split(MASK))
        if not word.startswith("/") and (found := re.fullmatch("(.+?)".join(around), word, re.DOTALL)):
            for part in (each.strip("'\"") for each in found.groups()):
                yield from (part, password := part.rpartition(":")[2], unquote(password))


def masker(secrets: Iterable[str]) -> Callable[[bytes], bytes]:
    """What takes them out of a message in JSON, however its writer escapes them."""
    longest_first = sorted((each for each in secrets if len(each) >= _SHORTEST), key=len, reverse=True)
    patterns = [re.compile(b"".join(map(_spellings, each))) for each in longest_first]

    def mask(raw: bytes) -> bytes:
        for pattern in patterns:
            raw = pattern.sub(MASK.encode(), raw)
        return raw

    return mask


def _spellings(char: str) -> bytes:
    """In a text, in JSON inside a text, or in a URL."""
    if char.isascii() and char.isalnum():
        return char.encode()
    once = {to_json(char)[1:-1].decode(), json.dumps(char)[1:-1], f"\\u{ord(char):04x}", f"\\u{ord(char):04X}"}
    once |= {"\\/"} if char == "/" else set()
    twice = {to_json(each)[1:-1].decode() for each in once}
    forms = once | twice | {each.replace("/", "\\/") for each in twice} | {quote(char, safe="")}
    return b"(?:%b)" % b"|".join(re.escape(each.encode()) for each in sorted(forms, key=len, reverse=True))
