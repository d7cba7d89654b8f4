"""Users' Rego and data stay out of the core's packages, and each policy has a name of its own."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernos.policy.check.finding import Finding
from kernos.policy.check.rules import Place, RuleBook, is_policy
from kernos.policy.check.syntax import POLICIES, Module, Name, spell

_RESERVED = ("kernos", "system")


def check(book: RuleBook, data: Mapping[str, Any]) -> Iterator[Finding]:
    reference = {module.package[2] for module in book.modules if module.source.builtin and is_policy(module.package)}
    spellings = {name.casefold(): name for name in reference}
    for module in book.modules:
        if not module.source.builtin and module.package[0] in _RESERVED:
            yield from _check_package(module, reference, spellings)
    yield from _check_data(book.root, data, ())


def _check_package(module: Module, reference: set[str], spellings: dict[str, str]) -> Iterator[Finding]:
    package, place = module.package, (module.source.path, module.line)
    if package[:2] != POLICIES or len(package) < 3:
        message = f"package {spell('', package)} is reserved for Kernos's core"
        fix = "write `package kernos.policies.<name>` for a policy, or a package outside `kernos` for a library"
        yield Finding(*place, "core_package", message, fix, True)
    elif package[2] in reference:
        message = f"`{package[2]}` is a reference policy, which cannot be added to or replaced"
        yield Finding(*place, "core_package", message, "give your policy another name", True)
    elif is_policy(package) and (first := spellings.setdefault(package[2].casefold(), package[2])) != package[2]:
        message = f"the policies `{package[2]}` and `{first}` differ only by case, so a remit could name the wrong one"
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
