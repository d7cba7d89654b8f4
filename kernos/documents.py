"""Reading the YAML and JSON that people and programs hand us, and writing JSON in one canonical form."""

import os
import re
from collections.abc import Hashable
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

to_json = msgspec.json.Encoder(decimal_format="number").encode
to_sorted_json = msgspec.json.Encoder(decimal_format="number", order="deterministic").encode


def from_json(raw: bytes) -> Any:
    """Parse JSON that has one reading only. NaN and a repeated key are a `ValueError`."""
    return jiter.from_json(raw, allow_inf_nan=False, catch_duplicate_keys=True, cache_mode="keys")


def whole(number: float | Decimal) -> int | float | Decimal:
    """`5000.0` as `5000`: one spelling for digests, and the only one that OPA compares correctly."""
    if -1e21 < number < 1e21 and number == int(number):
        return int(Decimal(str(number)))
    return number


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


def load_yaml(path: Path) -> Any:
    try:
        return yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise ConfigError(f"{path}: not valid YAML: {error}; put the value in quotes") from None


def read_yaml(path: Path, model: type[Model], *, environment: bool = False) -> Model:
    """Read a file into a model. With `environment`, `${VAR}` in a value is replaced, and `$${VAR}` is literal."""
    document = load_yaml(path)
    if not isinstance(document, dict):
        raise ConfigError(f"{path}: expected `key: value` lines at the top level")
    if environment:
        document = _expand(document, f"{path}: ")
    try:
        return model.model_validate(document, context={"folder": path.parent.resolve()})
    except ValidationError as error:
        raise ConfigError(f"{path}: {describe(error)}") from None


def _expand(value: Any, where: str) -> Any:
    def variable(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return match[0][1:]
        if not os.environ.get(name):
            raise ConfigError(f"{where.rstrip('.')}: the environment variable {name} is empty or not set; set it")
        return os.environ[name]

    if isinstance(value, dict):
        return {key: _expand(item, f"{where}{key}.") for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item, f"{where}{index}.") for index, item in enumerate(value)]
    return re.sub(r"\$(\$?)\{(\w+)\}", variable, value) if isinstance(value, str) else value
