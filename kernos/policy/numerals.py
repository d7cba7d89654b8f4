"""Working round the faults in OPA's numbers, in the Rego that an OPA is given. Checks and revisions see the author's.

From 1.10 to 1.19, OPA trims every trailing zero from a number that is written with a point, so `5000.0 > 5` is false
(GHSA-pf4h-74fx-87r6). Before that, `3 in {3.0}` is false. Input and data never spell a whole number so, and here
literals and the results of builtins are kept from it. A number becomes a number and a call a call, on the same line.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import MAX_EMAX, MIN_EMIN, Context, Decimal
from pathlib import Path

from kernos.errors import ConfigError
from kernos.policy.check import cache
from kernos.policy.program import complaint, run_opa
from kernos.policy.sources import Source

HELPERS = "system/numerals.rego"
"""Where numerals.rego goes in a bundle. It is no source."""

FAULTS = {
    "spelling": "[10.0 == 1, 1.5e10 == 1.5e1, 3 in {3.0}] != [false, false, true]",
    "sum": "sum([9223372036854775807, 1]) < 0",
    "format_int": 'format_int(40817810099910004313, 10) != "40817810099910004313"',
    "yaml": 'yaml.unmarshal("40817810099910004313") != 40817810099910004313',
}
"""Each with a probe that is true on an OPA that has it."""

_WRAPPERS = {
    "to_number": ({"spelling"}, "to_number(@numeral("),
    "json.unmarshal": ({"spelling"}, "@exact(json.unmarshal("),
    "io.jwt.decode": ({"spelling"}, "@exact(io.jwt.decode("),
    "units.parse": ({"spelling"}, "@exact(units.parse("),
    "yaml.unmarshal": ({"spelling", "yaml"}, "@unpacked(yaml.unmarshal(@packed("),
    "sum": ({"sum"}, "sum(@addends("),
    "format_int": ({"format_int"}, "@digits("),
}
"""For each builtin, the faults that it shows and how its call opens instead. `@` is the package of numerals.rego."""

_CALL = rf"(?<![\w.])(?:{'|'.join(map(re.escape, _WRAPPERS))})\("
_NUMBER = r"(?<![\w.])(?:[0-9]+\.0*(?![\w.])|(?:[0-9]+\.?[0-9]*|\.[0-9]+)[eE][-+]?[0-9]{1,9}\b)"
_SUSPECT = re.compile(f"{_CALL}|{_NUMBER}")
_CODE = re.compile(
    rf"""
        "(?:\\.|[^"\\\n])*" | `[^`]*` | \#.*
      | (?P<number>{_NUMBER})
      | (?P<opening>{_CALL} | \$["`] | [(\[{{])
      | (?P<closing>[)\]}}]) | (?P<comma>,)
    """,
    re.VERBOSE,
)
_TEMPLATE_TEXT = {
    '$"': re.compile(r'\\. | (?P<opening>\{) | (?P<closing>")', re.VERBOSE),
    "$`": re.compile(r"\\\{ | (?P<opening>\{) | (?P<closing>`)", re.VERBOSE),
}


def mended(sources: Sequence[Source], *, for_any_opa: bool = False) -> dict[str, str]:
    """The texts that this machine's OPA, or any, must get in the place of these or beside them, by path."""
    suspects = {source.path for source in sources if not source.builtin and _SUSPECT.search(source.text)}
    faults = (list(FAULTS) if for_any_opa else probed_faults()) if suspects else []
    if not faults:
        return {}
    code, helpers = (Path(__file__).with_suffix(suffix).read_text(encoding="utf-8") for suffix in (".py", ".rego"))
    key = cache.digest(code, faults, cache.of_sources(sources))
    texts = cache.remembered(key, dict[str, str], lambda: _mend(sources, suspects, faults))
    return texts and {**texts, HELPERS: helpers}


def probed_faults() -> list[str]:
    """Those of `FAULTS` that this machine's OPA has."""

    def probe() -> list[str]:
        done = run_opa("eval", "--format=raw", f"[{', '.join(FAULTS.values())}]")
        try:
            return [name for name, shown in zip(FAULTS, json.loads(done.stdout), strict=True) if shown]
        except (ValueError, TypeError):
            cause = complaint(done, 300)
            raise ConfigError(f"opa could not compare a few numbers ({cause}); use another version") from None

    return cache.remembered(cache.digest(FAULTS), list[str], probe)


def _mend(sources: Sequence[Source], suspects: Collection[str], faults: Collection[str]) -> dict[str, str]:
    from kernos.policy.check.compiler import parse
    from kernos.policy.check.rules import RuleBook
    from kernos.policy.check.syntax import call_of, walk

    # A rule or an import of the author's may have a builtin's name. Its calls are then calls of `data`.
    wrappers: dict[str, dict[str, str]] = defaultdict(dict)
    for rule in RuleBook(parse(sources)).users:
        for name, _ in filter(None, map(call_of, walk(rule.branches))):
            if name in _WRAPPERS and _WRAPPERS[name][0].intersection(faults):
                wrappers[rule.module.source.path][f"{name}("] = _WRAPPERS[name][1].replace("@", "data.kernos.numerals.")
    return {
        path: text
        for path, written, *_ in sources
        if path in suspects and (text := _rewritten(written, wrappers[path], "spelling" in faults)) != written
    }


def _rewritten(rego: str, wrappers: dict[str, str], respell: bool) -> str:
    parts, done = [], 0
    brackets = [""]
    while token := _TEMPLATE_TEXT.get(brackets[-1], _CODE).search(rego, done):
        text, kind = token[0], token.lastgroup
        if kind == "number" and respell:
            text = _without_point(text)
        elif kind == "opening":
            brackets.append(text)
            text = wrappers.get(text, text)
        elif kind in ("comma", "closing") and brackets[1:]:
            # A comma ends the operand too: in `to_number(x, n)`, the outermost call gives `n` its value.
            text = ")" * (wrappers.get(brackets.pop(), "(").count("(") - 1) + text
            brackets += ["("] if kind == "comma" else []
        parts += [rego[done : token.start()], text]
        done = token.end()
    return "".join([*parts, rego[done:]])


def _without_point(number: str) -> str:
    """As `numeral` in numerals.rego spells it."""
    _, digits, power = Context(prec=len(number), Emax=MAX_EMAX, Emin=MIN_EMIN).normalize(Decimal(number)).as_tuple()
    return "".join(map(str, digits)) + ("0" * int(power) if 0 <= int(power) <= 18 else f"e{power}")
