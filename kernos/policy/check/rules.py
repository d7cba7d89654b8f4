"""All the rules of a bundle, with their names resolved, and which rule can reach which."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kernos.policy.check.resolving import resolved_rules
from kernos.policy.check.syntax import (
    DECIDING,
    POLICIES,
    Module,
    Name,
    Node,
    constant_prefix,
    line_of,
    split_ref,
    string_term,
    walk,
)


@dataclass(eq=False)
class Rule:
    """One definition, with its `else` branches."""

    module: Module
    name: Name
    """Its place under `data`, as far as that is constant."""
    branches: list[Node]
    result_set: Name | None = None
    """The place of the policy's `deny`, `require_approval` or `warn` that it is, or is a part of."""

    @property
    def head(self) -> Node:
        head: Node = self.branches[0]["head"]
        return head

    @property
    def line(self) -> int:
        return line_of(self.branches[0])

    @property
    def is_keyed(self) -> bool:
        """Its head goes on past `name`, so it adds to an object."""
        return len(self.module.package) + len(self.head["ref"]) > len(self.name)

    @property
    def is_set(self) -> bool:
        return "value" not in self.head and not self.is_keyed

    @cached_property
    def named_set(self) -> Name | None:
        """What its `result_set` is if its package is a policy."""
        name, depth = self.name, max(len(self.module.package), 3)
        at = next((at for at, step in enumerate(name[: depth + 1]) if at > 2 and step in DECIDING), 0)
        # A dot inside a step would give two packages one name.
        is_named = at == 3 or not any("." in step for step in name[:at])
        return name[: at + 1] if at and name[:2] == POLICIES and is_named else None

    @property
    def decides(self) -> bool:
        """It is a policy's `deny`, `require_approval` or `warn`."""
        return self.name == self.result_set

    @property
    def names_a_reason(self) -> bool:
        return any(node.get("value") == "reason" for node in walk(self.branches))

    @cached_property
    def replaced(self) -> list[Node]:
        """The target of each `with`."""
        return [node["target"] for node in walk(self.branches) if "target" in node]

    @cached_property
    def data_refs(self) -> list[Node]:
        return [node for node in walk(self.branches) if node.get("type") == "ref" and split_ref(node)[0] == "data"]


@dataclass
class Place:
    """A node of the tree under `data`."""

    rules: list[Rule] = field(default_factory=list)
    below: dict[str, "Place"] = field(default_factory=dict)

    def all_rules(self) -> Iterator[Rule]:
        yield from self.rules
        for place in self.below.values():
            yield from place.all_rules()

    def matching(self, steps: Sequence[Node]) -> Iterator[Rule]:
        """Every rule that a reference with these further steps might read."""
        if not steps:
            yield from self.all_rules()
            return
        yield from self.rules
        if steps[0]["type"] != "string":
            for place in self.below.values():
                yield from place.matching(steps[1:])
        elif steps[0]["value"] in self.below:
            yield from self.below[steps[0]["value"]].matching(steps[1:])


class RuleBook:
    """The rules of modules that compile together."""

    def __init__(self, modules: Sequence[Module]) -> None:
        self.modules = modules
        self.root = Place()
        self.rules: list[Rule] = []
        self._needs: dict[Rule, set[Rule]] = {}
        for module in modules:
            self._place(module.package)
        for module, branches in resolved_rules(modules):
            self._add(module, branches)
        self.sets = _read_by_core(self.rules)
        """Those of `deny`, `require_approval` and `warn` that this bundle's core reads. An older one has no `warn`."""
        packages: list[Name] = [each.package for each in modules if each.package[:-1] == POLICIES]
        # The core finds a nested policy only by its alias, whose place it takes here. Without one it is a library.
        aliases = {policy_name(each.package) for each in modules if each.source.builtin and each.package in packages}
        for added in self.rules:
            place = added.named_set
            if place and place[-1] in self.sets and (len(place) == 4 or policy_name(place[:-1]) in aliases):
                added.result_set = place
        packages += [rule.result_set[:-1] for rule in self.rules if rule.result_set and len(rule.result_set) > 4]
        self.policies = dict(sorted({policy_name(package): package for package in packages}.items()))
        """The package of each, by name."""

    @property
    def users(self) -> list[Rule]:
        """The rules that are not Kernos's own."""
        return [rule for rule in self.rules if not rule.module.source.builtin]

    def at(self, *name: str) -> list[Rule]:
        """Every rule that reading this place would evaluate."""
        return list(self.root.matching([string_term(step) for step in name]))

    def deciding(self, policy: str) -> list[Rule]:
        return [rule for name in self.sets for rule in self.at(*self.policies[policy], name)]

    def is_policy(self, package: Name) -> bool:
        return self.policies.get(policy_name(package)) == package

    def nested(self) -> list[str]:
        """The nested packages that are meant as policies: those with a `deny`, `require_approval` or `warn`.

        But one is a library if such a rule gives no reasons, and other packages read them all.
        """
        found: dict[Name, list[Rule]] = defaultdict(list)
        for rule in self.users:
            if rule.named_set and len(rule.named_set) > 4:
                found[rule.named_set[:-1]].append(rule)

        def is_library(package: Name, rules: list[Rule]) -> bool:
            if all(any(each.names_a_reason for each in self.reach([rule])) for rule in rules):
                return False
            outside = (rule for rule in self.users if rule.module.package != package and rule not in rules)
            return self.reach(outside).issuperset(rules)

        return sorted(policy_name(package) for package, rules in found.items() if not is_library(package, rules))

    def needs(self, rule: Rule) -> set[Rule]:
        """The rules that this one can read directly."""
        if rule not in self._needs:
            self._needs[rule] = {other for ref in rule.data_refs for other in self.root.matching(ref["value"][1:])}
        return self._needs[rule]

    def reach(self, start: Iterable[Rule], *, into_policies: bool = True) -> set[Rule]:
        """These rules and all that they can depend on."""
        found = set(start)
        waiting = list(found)
        while waiting:
            fresh = [other for other in self.needs(waiting.pop()) - found if into_policies or not other.decides]
            found.update(fresh)
            waiting.extend(fresh)
        return found

    def _add(self, module: Module, resolved: list[Node]) -> None:
        first, *steps = resolved[0]["head"]["ref"]
        rule = Rule(module, (*module.package, first["value"], *constant_prefix(steps)), resolved)
        self.rules.append(rule)
        self._place(rule.name).rules.append(rule)

    def _place(self, name: Name) -> Place:
        place = self.root
        for step in name:
            place = place.below.setdefault(step, Place())
        return place


def _read_by_core(rules: Iterable[Rule]) -> list[str]:
    paths = [split_ref(ref)[1] for rule in rules if rule.module.source.builtin for ref in rule.data_refs]
    read = {name for path in paths if constant_prefix(path) == POLICIES for name in constant_prefix(path[3:])}
    return [name for name in DECIDING if name != "warn" or name in read]


def policy_name(package: Name) -> str:
    return ".".join(package[2:])
