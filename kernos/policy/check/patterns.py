"""Constants that a builtin has to parse. opa is asked, as only it knows which it takes."""

import json
from collections.abc import Iterable, Iterator

from kernos.errors import ConfigError
from kernos.policy.check.finding import Finding
from kernos.policy.check.purity import TAKE_A_ZONE
from kernos.policy.check.traces import Trace
from kernos.policy.check.values import Value
from kernos.policy.program import complaint, run_opa

# For each language: the builtins that take it and where, a call that is undefined if `text` is not in it, and the fix.
_LANGUAGES = {
    "regular expression": (
        {
            "regex.match": 0,
            "regex.split": 0,
            "regex.find_n": 0,
            "regex.find_all_string_submatch_n": 0,
            "regex.replace": 1,
        },
        'regex.match(text, "")',
        "write it in RE2's syntax, which has no look-around or back-reference",
    ),
    "glob": ({"glob.match": 0}, 'glob.match(text, [], "")', "close each bracket and brace, or escape it"),
    "time zone": ({}, "time.clock([0, text])", 'name one of the IANA database, such as "Europe/Paris"'),
    "time": ({"time.parse_rfc3339_ns": 0}, "time.parse_rfc3339_ns(text)", 'write it as "2027-01-31T09:00:00Z"'),
    "duration": ({"time.parse_duration_ns": 0}, "time.parse_duration_ns(text)", 'write it as "36h" or "1h30m"'),
    "network": ({"net.cidr_contains": 0}, 'net.cidr_contains(text, "::1")', 'write it as "10.0.0.0/8"'),
}


def note_patterns(name: str, operands: list[Value], trace: Trace) -> None:
    shapes = [(language, operands[row[0][name]].shape) for language, row in _LANGUAGES.items() if name in row[0]]
    if name in TAKE_A_ZONE:
        shapes += [("time zone", operand.shape.child(1)) for operand in operands if operand.shape.types == {"array"}]
    for language, shape in shapes:
        texts = (text for text in shape.options if isinstance(text, str))
        trace.notes.patterns.update((trace.file, trace.line, language, text) for text in texts)


def check(patterns: Iterable[tuple[str, int, str, str]]) -> Iterator[Finding]:
    texts: dict[str, set[str]] = {}
    for _, _, language, text in patterns:
        texts.setdefault(language, set()).add(text)
    if not texts:
        return
    taken = (
        f'"{name}": [text | some text in input["{name}"]; is_string(type_name({_LANGUAGES[name][1]}))]'
        for name in texts
    )
    asked = json.dumps({language: sorted(each) for language, each in texts.items()}).encode()
    done = run_opa("eval", "--format=raw", "--stdin-input", f"{{{', '.join(taken)}}}", stdin=asked)
    if done.returncode:
        raise ConfigError(f"opa could not check the policies' patterns: {complaint(done)}")
    good = {language: set(each) for language, each in json.loads(done.stdout).items()}
    for file, line, language, text in patterns:
        if text not in good[language]:
            message = f"{json.dumps(text)[:80]} is no {language}, so a call that reaches it is denied with policy_error"
            yield Finding(file, line, "builtin_error", message, _LANGUAGES[language][2], False)
