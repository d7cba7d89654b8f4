"""Reading the YAML and JSON that people and programs hand us, and writing JSON in one canonical form."""

import os
import re
from collections.abc import Callable, Hashable
from decimal import Decimal
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import jiter
import msgspec
import yaml
from pydantic import BaseModel, ValidationError

from kernos.errors import ConfigError, describe

Model = TypeVar("Model", bound=BaseModel)
Number = TypeVar("Number", bound=float | Decimal)
Place = tuple[str, ...]
"""The keys that lead to a value in a document."""
StandIn = Callable[[Place, re.Match[str]], str | None]
"""The text, if any, to use for a variable that is not set."""

MAX_YAML_DEPTH, MAX_YAML_REPEATS = 100, 1_000_000
_SCANNING_HINT = "; indent with plain spaces, and put a value that starts with *, @, % or ` in quotes"

to_json = msgspec.json.Encoder(decimal_format="number").encode
to_sorted_json = msgspec.json.Encoder(decimal_format="number", order="deterministic").encode


def from_json(raw: bytes) -> Any:
    """Parse JSON that has one reading only. NaN and a repeated key are a `ValueError`."""
    return jiter.from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")


def whole(number: Number) -> int | Number:
    """`5000.0` as `5000`: one spelling for digests, and the only one that OPA compares correctly."""
    if type(number) is not int and -1e21 < number < 1e21 and number == int(number):
        return int(Decimal(str(number)))
    return number


def side(number: Any, bound: Any) -> int:
    """-1 below the bound, 0 at it and 1 above it."""
    return 1 if number > bound else -1 if number < bound else 0


from_json_whole = msgspec.json.Decoder(float_hook=lambda text: whole(float(text))).decode
"""Parse JSON that we wrote ourselves, applying `whole`."""


def digest(raw: bytes) -> str:
    return sha256(raw).hexdigest()


class _Loader(yaml.CSafeLoader):
    """Refuses a repeated key, where PyYAML would keep the last in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# YAML 1.1 reads the country `NO` as false, the account `0417` as 271 and `12:30` as 750. Here they stay text.
_PLAIN_VALUES = {
    "tag:yaml.org,2002:bool": re.compile(r"(?:true|True|TRUE|false|False|FALSE)$"),
    "tag:yaml.org,2002:int": re.compile(r"[-+]?(?:0|[1-9][0-9_]*)$"),
    "tag:yaml.org,2002:float": re.compile(r"[-+]?(?:[0-9][0-9_]*\.[0-9_]*|\.[0-9]+)(?:[eE][-+][0-9]+)?$"),
}
_Loader.yaml_implicit_resolvers = {
    first: [(tag, _PLAIN_VALUES.get(tag, pattern)) for tag, pattern in resolvers]
    for first, resolvers in _Loader.yaml_implicit_resolvers.items()
}


def _check_extent(raw: bytes) -> None:
    """Deep nesting would crash the loader, and aliases can make a few lines stand for more than memory holds."""
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    values = repeats = 0
    for event in yaml.parse(raw, _Loader):
        values += 1
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
            sizes[event.anchor] = MAX_YAML_REPEATS + 1  # Until it ends, an alias of it is a loop.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, yaml.AliasEvent):
            values, repeats = values + sizes.get(event.anchor, 0), repeats + sizes.get(event.anchor, 0)
        if len(opened) > MAX_YAML_DEPTH or repeats > MAX_YAML_REPEATS:
            problem = f"it nests over {MAX_YAML_DEPTH} deep, or its aliases repeat over {MAX_YAML_REPEATS:,} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def load_yaml(path: Path) -> Any:
    try:
        return parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None


def parse_yaml(raw: bytes, path: str) -> Any:
    try:
        _check_extent(raw)
        return yaml.load(raw, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = _SCANNING_HINT if isinstance(error, yaml.scanner.ScannerError) else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}{hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise ConfigError(f"{path}: not valid YAML: {error}; put the value in quotes") from None


def read_mapping(path: Path) -> dict[str, Any]:
    document = load_yaml(path)
    if not isinstance(document, dict):
        raise ConfigError(f"{path}: expected `key: value` lines at the top level")
    return document


def read_yaml(path: Path, model: type[Model]) -> Model:
    return validated(read_mapping(path), path, model)


def validated(document: object, path: Path, model: type[Model]) -> Model:
    """What the file at `path` holds, as a model."""
    try:
        return model.model_validate(document, context={"file": path, "folder": path.parent.resolve()})
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe(error)}") from None


class Unset(ConfigError):
    """A variable that a file names is not in the environment."""


def expand(value: Any, path: Path, place: Place, stand_in: StandIn | None = None) -> Any:
    """Replace each `${VAR}`; `$${VAR}` is literal. What may hold a server's secret is left for whoever starts it."""
    if place[:1] == ("servers",) and place[2:] in (("command",), ("env",), ("url",), ("headers",)):
        return value

    def variable(match: re.Match[str]) -> str:
        (escaped, name, default), where = match.groups(), f"{path}: {'.'.join(place)}"
        if escaped:
            return match[0][1:]
        if default:
            raise ConfigError(f"{where}: a variable cannot have a default; write ${{{name}}}")
        if text := os.environ.get(name) or (stand_in and stand_in(place, match)):
            return text
        raise Unset(f"{where}: the environment variable {name} is empty or not set; set it")

    if isinstance(value, dict):
        return {key: expand(item, path, (*place, str(key)), stand_in) for key, item in value.items()}
    if isinstance(value, list):
        return [expand(item, path, (*place, str(index)), stand_in) for index, item in enumerate(value)]
    return re.sub(r"\$(\$?)\{(\w+)(:?[-=?+][^}]*)?\}", variable, value) if isinstance(value, str) else value
