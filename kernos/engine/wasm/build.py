"""From Rego to Wasm: the core as it is, and the users' rules that a decision can reach, with their guards."""

import tempfile
from collections import defaultdict
from pathlib import Path

from kernos.engine.wasm.admission import Survey
from kernos.engine.wasm.guards import guards_module
from kernos.engine.wasm.printing import Printer
from kernos.errors import ConfigError
from kernos.policy.bundle.archive import unpack
from kernos.policy.bundle.contents import Bundle
from kernos.policy.check.rules import Rule, RuleBook
from kernos.policy.check.syntax import Name, line_of, spell
from kernos.policy.input import ENTRIES
from kernos.policy.program import run_opa

_MOST_LISTED = 50


def build(bundle: Bundle) -> bytes:
    book = RuleBook(bundle.analysis.modules)
    reached = book.reach(rule for entry in ENTRIES for rule in book.at("kernos", entry, "decision"))
    rules = [rule for rule in book.users if rule in reached]
    _admit(book, rules)
    packages: dict[Name, list[str]] = defaultdict(list)
    for rule in rules:
        packages[rule.module.package].append(Printer(book, rule).text())
    texts = ["\n".join([f"package {spell('', package)}", *lines]) for package, lines in packages.items()]
    return _compile([*(source.text for source in bundle.sources if source.builtin), guards_module(), *texts])


def _admit(book: RuleBook, rules: list[Rule]) -> None:
    faults = {
        (rule.module.source.origin, line_of(node) or rule.line, spell("data", rule.name), what)
        for rule in rules
        for node, what in Survey(book, rule).faults()
    }
    lines = [f"{file}:{line}: rule {rule} uses {what}" for file, line, rule, what in sorted(faults)]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED:] = [f"and {len(lines) - _MOST_LISTED} more"]
    if lines:
        opening = "`engine: wasm` might not decide these as the sidecar does; rewrite them, or use `engine: sidecar`:"
        raise ConfigError("\n  ".join([opening, *lines]))


def _compile(texts: list[str]) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        for number, text in enumerate(texts):
            Path(folder, f"{number}.rego").write_bytes(text.encode())
        entries = [f"--entrypoint=kernos/{rule}" for rule in ("protection/spelt", *map("{}/decision".format, ENTRIES))]
        done = run_opa("build", "--target=wasm", "--output=built.tar.gz", *entries, ".", cwd=folder)
        if done.returncode:
            cause = (done.stderr or done.stdout).decode(errors="replace").strip()[:2000]
            raise ConfigError(f"opa cannot compile the policies for `engine: wasm`: {cause}; use `engine: sidecar`")
        return unpack(Path(folder, "built.tar.gz").read_bytes())["policy.wasm"]
