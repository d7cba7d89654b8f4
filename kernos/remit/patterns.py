"""One spelling for the hosts in scope patterns, the same as for hosts in URLs. Matching itself is Rego's."""

import re

import ada_url

HOST_SCOPE = "http:host:"
_HOST_PATTERN = re.compile(r"(\*\.)?(\[[^\]]+\]|[^:*/\\@?#\s]+)((?::[0-9]*)?\*?)")


def normalised(pattern: str) -> str:
    if not pattern.startswith(HOST_SCOPE) or not (match := _HOST_PATTERN.fullmatch(pattern, len(HOST_SCOPE))):
        return pattern
    subdomains, host, rest = match.groups("")
    try:
        host = ada_url.parse_url(f"http://{host}", ("hostname",))["hostname"].removesuffix(".")
    except ValueError:
        return pattern
    return f"{HOST_SCOPE}{subdomains}{host}{rest}"
