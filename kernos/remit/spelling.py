"""The one spelling of a mail address and of a URL's path, in scopes and in patterns alike.

What some program on the way could read as another mailbox, or as a step up, raises `ValueError`.
"""

import re
import string
from unicodedata import normalize
from urllib.parse import quote, unquote

CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
MAX_URL_PATH = 4096

# Relays take `%` and `!` for a route to another domain, `=?` starts an encoded word, and `*` is a pattern's.
# To sendmail, a leading `-` is an option, `|` a program and `/` a file.
_MAILBOX = re.compile(r"(?![-/])[\w#$&'+/=^{}~-]++(?:\.[\w#$&'+/=^{}~-]++)*+", re.ASCII)
_DOMAIN = re.compile(r"[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63})*")
_UNRESERVED = frozenset(f"{string.ascii_letters}{string.digits}-._~")
# Some servers drop `;parameters` or blanks from a name, and some proxies decode a `?` or `#` that then ends the path.
_DOTS = re.compile(r"[/\\][ +]*+\.[. +]*+(?:[/\\;?#]|$)")
_MOST_DECODINGS = 4


def mail_address(address: str) -> str:
    mailbox, _, domain = address.rpartition("@")
    if len(address) > 254 or not _MAILBOX.fullmatch(mailbox):
        raise ValueError("expected a plain address such as bob@corp.example, in ASCII before the @")
    return f"{mailbox.lower()}@{mail_domain(domain)}"


def mail_domain(domain: str) -> str:
    # Not at the top, since a client has no need of it.
    import ada_url

    name = domain.lower()
    if not domain.isascii() and len(domain) < 254:
        encoded = ada_url.idna.encode(name).decode()
        # Mail libraries use either version of IDNA, or none.
        if ada_url.idna.decode(encoded) == name and name.encode("idna").decode() == encoded:
            name = encoded
    if not _DOMAIN.fullmatch(name):
        raise ValueError("expected a domain such as corp.example, spelt so that all mail libraries agree, as ASCII is")
    return name


def url_path(path: str) -> str:
    """An encoded slash and a `;` stay part of a name. With no step up in it, every reading lies under its start."""
    if len(path) > MAX_URL_PATH:
        raise ValueError(f"the path is longer than {MAX_URL_PATH} characters")
    if re.search(r"\\|%(?![0-9a-fA-F]{2})", path):
        raise ValueError("the path has a backslash or a stray `%`, which clients and servers read in different ways")
    for reading in readings(path):
        if CONTROL.search(reading) or re.search(r"%[uU][0-9a-fA-F]{4}", reading):
            raise ValueError("the path has an encoded control character or a `%u` escape")
        if _DOTS.search(reading):
            raise ValueError("the path has a name that a server could take for `.` or `..`")
    return plainly(quote(path.rstrip("/"), safe="/%!$&'()+,;=:@")) or "/"


def readings(path: str) -> list[str]:
    """The path, and what it becomes each time that a proxy or server decodes it."""
    found = [path]
    try:
        while (decoded := normalize("NFKC", unquote(found[-1], errors="strict"))) != found[-1]:
            found.append(decoded)
            if len(found) > _MOST_DECODINGS:
                raise ValueError("the path is encoded too many times over")
    except UnicodeDecodeError:
        raise ValueError("the path has escapes that are not UTF-8") from None
    return found


def plainly(path: str) -> str:
    """Without needless escapes, and with the others in upper case."""
    return re.sub(r"%([0-9a-fA-F]{2})", _plainly, path)


def _plainly(escape: re.Match[str]) -> str:
    return letter if (letter := chr(int(escape[1], 16))) in _UNRESERVED else escape[0].upper()
