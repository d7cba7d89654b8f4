"""What only opa can say about Rego: whether it compiles, its syntax tree, and which builtins there are."""

import json
import re
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from kernos.errors import ConfigError
from kernos.policy.check import cache, packages
from kernos.policy.check.rules import RuleBook
from kernos.policy.check.spelling import suggestion
from kernos.policy.check.syntax import Module, Node, constant_prefix, line_of, walk
from kernos.policy.program import run_opa
from kernos.policy.sources import Source

_HEADER = re.compile(r"\A((?:\s|#[^\n]*+)*+)package[ \t]+(?=\w)")
_FIXES = {
    "rego_parse_error": "correct the syntax (rules need `if`, and sets `contains`)",
    "rego_unsafe_var_error": "define it, or correct its spelling",
    "rego_recursion_error": "name the rules that are needed, so that none depends on itself",
}


def compile_or_raise(sources: Sequence[Source]) -> None:
    """Have opa parse, compile and type-check the files together."""
    with tempfile.TemporaryDirectory() as folder:
        origins = {f"{number}.rego": source.origin for number, source in enumerate(sources)}
        for name, source in zip(origins, sources, strict=True):
            Path(folder, name).write_bytes(source.text.encode())
        done = run_opa("check", "--format=json", ".", cwd=folder)
    if not done.returncode:
        return
    output = done.stderr or done.stdout
    # A rule that is added to the core clashes there, and opa would blame the core's file.
    intrusions = (
        list(packages.check(RuleBook(parse(sources)), {}))
        if b"conflict" in output and b"rego_parse_error" not in output
        else []
    )
    shown = {source.path: source.origin for source in sources}
    raise ConfigError(
        "\n".join(str(finding._replace(file=shown[finding.file])) for finding in intrusions)
        or _describe(output, origins)
    )


def parse(sources: Sequence[Source]) -> list[Module]:
    """The syntax trees of files that compile."""
    keys = {source.text: cache.digest("tree", source.text) for source in sources}
    trees = {text: tree for text, key in keys.items() if (tree := cache.recall(key, Node))}
    missing = [text for text in keys if text not in trees]
    # Importing a future keyword changes how all that follows is parsed.
    plain = [text for text in missing if _HEADER.match(text) and not _changes_grammar(text)]
    fresh = _parse_together(plain) if plain else {}
    for text in missing:
        trees[text] = fresh.get(text) or _parse_alone(text)
        cache.keep(keys[text], trees[text])
    return [_module(source, trees[source.text]) for source in sources]


def builtins() -> dict[str, Node]:
    """opa's description of each builtin function, by name."""
    done = run_opa("capabilities", "--current")
    if done.returncode:
        raise ConfigError(_describe(done.stderr, {}))
    return {builtin["name"]: builtin for builtin in json.loads(done.stdout)["builtins"]}


def _changes_grammar(text: str) -> bool:
    return re.search(r"\bimport\s+future\b(?!\.keywords\.(?:if|in|contains|every)\b)", text) is not None


def _module(source: Source, tree: Node) -> Module:
    package = tree["package"]
    name = constant_prefix(package["path"][1:])
    return Module(source, name, line_of(package), tree.get("imports", []), tree.get("rules", []))


def _parse_together(texts: list[str]) -> dict[str, Node]:
    """`opa parse` takes one file, so join the files into one, each `package` turned into an import that marks it."""
    parts = [_HEADER.sub(lambda top: "\n" * top[1].count("\n") + "import data.", text) + "\n" for text in texts]
    starts = list(accumulate((part.count("\n") for part in parts), initial=1))
    try:
        joined = _parse_alone("package joined\n" + "".join(parts))
    except ConfigError:
        return {}
    trees: list[Node] = [{"imports": [], "rules": []} for _ in texts]
    for kind in ("imports", "rules"):
        for statement in joined.get(kind, []):
            index = bisect_right(starts, line_of(statement) - 1) - 1
            for node in (*walk(statement), *statement.get("annotations", [])):
                if "location" in node:
                    node["location"]["row"] -= starts[index]
            trees[index][kind].append(statement)
    for tree in trees:
        marker = tree["imports"].pop(0)
        tree["package"] = {"location": marker["location"], "path": marker["path"]["value"]}
    return dict(zip(texts, trees, strict=True))


def _parse_alone(text: str) -> Node:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "0.rego").write_bytes(text.encode())
        done = run_opa("parse", "--format=json", "--json-include=locations,-comments", "0.rego", cwd=folder)
    if done.returncode:
        raise ConfigError(_describe(done.stderr, {}))
    tree: Node = json.loads(done.stdout, object_hook=_without_text)
    # opa hands a note of scope `document` to every rule of that name, and so across files that are parsed together.
    above = 0
    for rule in tree.get("rules", []):
        rule["annotations"] = [note for note in rule.get("annotations", []) if above < line_of(note) < line_of(rule)]
        above = line_of(rule)
    return tree


def _without_text(node: dict[str, Any]) -> dict[str, Any]:
    return {"row": node["row"], "col": node["col"]} if "row" in node and "col" in node else node


def _describe(output: bytes, origins: dict[str, str]) -> str:
    try:
        errors = json.loads(output)["errors"]
    except (ValueError, KeyError):
        return f"opa could not check the policies: {output.decode(errors='replace').strip()[:2000]}"
    lines = []
    for error in errors:
        place = error.get("location")
        where = f"{place['file']}:{place['row'] or 1}: " if place else ""
        lines.append(f"{where}{error['message']}; {_fix(error)}")
    return re.sub(r"\b\d+\.rego\b", lambda name: origins.get(name[0], name[0]), "\n".join(lines))


def _fix(error: Node) -> str:
    details = error.get("details") or {}
    if error["message"] in ("empty module", "package expected"):
        return "start the file with `package kernos.policies.<name>`, or remove it"
    if details.get("oneOf"):
        keys = [str(key) for key in details["oneOf"]]
        return suggestion(error["message"].rpartition(".")[2], keys, f"use one of: {', '.join(keys)}")
    if details.get("a") and details.get("b"):
        return f"compare like with like, not {details['a']['type']} with {details['b']['type']}"
    if isinstance(details.get("have"), list):
        return f"it does not take ({', '.join(kind['type'] for kind in details['have'] if kind)})"
    return _FIXES.get(error.get("code", ""), "correct the rule")
