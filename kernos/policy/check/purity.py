"""Rules are pure: the same input gives the same answer, and nothing leaves the engine."""

from collections.abc import Iterator, Mapping

from kernos.policy.check.finding import Finding
from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import Node, call_of, dotted, line_of, walk

_NETWORK = ("can reach the network", "ship what it fetches as data.json")
_CLOCK = ("reads the clock", "use input.now, which is in seconds")
_RANDOM = ("can answer differently each time", "decide from input and data alone")
_OUTPUT = ("can copy a call's arguments into logs", "remove it, or use it only in tests")
_BANNED = {
    "http.send": _NETWORK,
    "net.lookup_ip_addr": _NETWORK,
    "json.match_schema": ("fetches any remote $ref in its schema", "put the schema in the tool's `args`"),
    "json.verify_schema": ("fetches any remote $ref in its schema", "put the schema in the tool's `args`"),
    "time.now_ns": _CLOCK,
    "io.jwt.decode_verify": ("reads the clock", "use io.jwt.verify_* and io.jwt.decode, and compare with input.now"),
    "crypto.x509.parse_and_verify_certificates": _CLOCK,
    "crypto.x509.parse_and_verify_certificates_with_options": _CLOCK,
    "opa.runtime": ("reads the engine's environment", "ship settings as data.json"),
    "print": _OUTPUT,
    "internal.print": _OUTPUT,
    "trace": _OUTPUT,
}
TAKE_A_ZONE = {"time.clock", "time.date", "time.diff", "time.format", "time.weekday", "time.add_date"}
_ZONE_ABBREVIATED = {"RFC822", "RFC850", "RFC1123", "UnixDate"}


def check(book: RuleBook, builtins: Mapping[str, Node]) -> Iterator[Finding]:
    banned = {name: _RANDOM for name, builtin in builtins.items() if builtin.get("nondeterministic")} | _BANNED
    for rule in book.users:
        for node in walk(rule.branches):
            call = call_of(node)
            # `with count as http.send` calls it under another name.
            name = call[0] if call else dotted(node["value"]) if "target" in node else ""
            fault = banned.get(name)
            if call and _reads_zone(book, rule, *call):
                fault = (
                    "reads this machine's time zone",
                    'name a zone such as "Europe/Paris", or use a numeric offset',
                )
            if fault:
                yield Finding(rule.module.source.path, line_of(node), "impure", f"{name} {fault[0]}", fault[1], True)


def _reads_zone(book: RuleBook, rule: Rule, name: str, operands: list[Node]) -> bool:
    if name == "time.parse_ns" and operands[0]["type"] == "string":
        return "MST" in operands[0]["value"] or operands[0]["value"] in _ZONE_ABBREVIATED
    if name not in TAKE_A_ZONE:
        return False
    return any(node.get("value") == "Local" for other in book.reach([rule]) for node in walk(other.branches))
