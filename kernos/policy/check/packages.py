"""Users' Rego and data stay out of the core's packages, and each policy has a name of its own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from kernos.policy.check.finding import Finding
from kernos.policy.check.rules import Place, Rule, RuleBook, policy_name
from kernos.policy.check.syntax import POLICIES, Module, Name, spell

_RESERVED = ("kernos", "system")


def check(book: RuleBook, data: Mapping[str, Any]) -> Iterator[Finding]:
    own = [module.package for module in book.modules if module.source.builtin and book.is_policy(module.package)]
    reference = {package[2] for package in own}
    spellings = {name.casefold(): name for name in reference}
    for module in book.modules:
        if not module.source.builtin and module.package[0] in _RESERVED:
            yield from _check_package(book, module, reference, spellings)
    yield from _check_data(book.root, data, ())


def check_folders(book: RuleBook, folders: Mapping[str, int]) -> Iterator[Finding]:
    """Rego joins the files of a package, so a helper in a second folder could excuse what the first one denies."""
    owners: dict[Name, int] = {}
    modules = sorted(
        (module for module in book.modules if not module.source.builtin), key=lambda m: folders[m.source.path]
    )
    rules: dict[str, list[Rule]] = defaultdict(list)
    for rule in book.users:
        rules[rule.module.source.path].append(rule)
    for module in modules:
        folder, own = folders[module.source.path], rules[module.source.path]
        # A rule's head may reach into a package below its own.
        places = {rule.name[:size] for rule in own for size in range(len(module.package), len(rule.name) + 1)}
        if taken := [name for name in sorted({module.package, *places}) if owners.setdefault(name, folder) != folder]:
            message = f"{spell('', taken[0])} belongs to another policy folder, whose rules this file could change"
            fix = "give this package a name of its own and import the other, or move the file to that folder"
            yield Finding(
                module.source.path, module.line, "reopened_package", message, fix, not all(rule.decides for rule in own)
            )


def _check_package(book: RuleBook, module: Module, reference: set[str], spellings: dict[str, str]) -> Iterator[Finding]:
    package, name, place = module.package, policy_name(module.package), (module.source.path, module.line)
    if package[:2] != POLICIES or len(package) < 3:
        message = f"package {spell('', package)} is reserved for Kernos's core"
        fix = "write `package kernos.policies.<name>` for a policy, or a package outside `kernos` for a library"
        yield Finding(*place, "core_package", message, fix, True)
    elif package[2] in reference:
        message = f"`{package[2]}` is a reference policy, which cannot be added to or replaced"
        yield Finding(*place, "core_package", message, "give your policy another name", True)
    elif len(package) == 3 and not book.is_policy(package):
        message = f"package {spell('', book.policies[name])} is the policy `{name}` too"
        yield Finding(*place, "policy_name_clash", message, "rename one", True)
    elif book.is_policy(package) and (first := spellings.setdefault(name.casefold(), name)) != name:
        message = f"the policies `{name}` and `{first}` differ only by case, so a remit could name the wrong one"
        yield Finding(*place, "policy_name_clash", message, "use one spelling, or rename one", True)


def _check_data(place: Place, data: Any, name: Name) -> Iterator[Finding]:
    """opa lets a data document stand in for the rule at the same place."""
    holds_rules = place.rules or not isinstance(data, Mapping)
    if holds_rules or name in (("system",), POLICIES):
        message = f"{spell('data', name)} is set by a data file, but that place belongs to rules"
        yield Finding("data", 1, "data_hides_rule", message, "move the data to another key or folder", True)
        return
    for key, value in data.items():
        if key in place.below or (*name, key) in (("system",), POLICIES):
            yield from _check_data(place.below.get(key, Place()), value, (*name, key))
