"""A bundle's `data`: the operator's documents, and the floor's defaults with the operator's changes."""

import json
from collections.abc import Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import Any

from kernos.documents import from_json, from_json_whole, load_yaml
from kernos.errors import ConfigError
from kernos.policy.sources import DATA_FILES, files_under, read_text

_FLOOR = Path(__file__).parents[1] / "rego/kernos/floor/data.yaml"


def canonical(document: object) -> bytes:
    """JSON spelt as OPA spells it before it hashes a signed file."""
    text = json.dumps(document, ensure_ascii=False, allow_nan=False, separators=(",", ":"), sort_keys=True)
    return text.replace("\u2028", "\\u2028").replace("\u2029", "\\u2029").encode()


def read_data(paths: Iterable[Path]) -> dict[str, Any]:
    """Every data.json and data.yaml as one document, in which `limits/data.json` is `data.limits`."""
    data: dict[str, Any] = {}
    for file, place in (found for root in paths for found in files_under(root)):
        if file.name.lower() not in DATA_FILES:
            continue
        try:
            document = from_json(read_text(file).encode()) if file.suffix.lower() == ".json" else load_yaml(file)
        except ValueError as error:
            raise ConfigError(f"{file}: not valid JSON: {error}") from None
        for folder in reversed(place.parent.parts):
            document = {folder: document}
        if not isinstance(document, dict):
            raise ConfigError(f"{file}: must hold an object; or move it to a folder, whose name becomes its key")
        data = _merge(data, as_json(document, str(file)), str(file))
    return data


def compose(from_files: Mapping[str, Any], inline: Mapping[str, Any]) -> dict[str, Any]:
    """All of `data` but `data.kernos.bundle`."""
    data = _merge(from_files, as_json(inline, "`data`"), "`data`")
    ours = data.pop("kernos", {})
    if "system" in data:
        raise ConfigError("data.system belongs to OPA; give your data another name")
    known = {"floor", "payment_thresholds"}
    if not isinstance(ours, dict) or not all(key in known and isinstance(ours[key], dict) for key in ours):
        raise ConfigError(
            "under data.kernos only `floor` and `payment_thresholds` may be set; give your data another name"
        )
    for currency, threshold in ours.get("payment_thresholds", {}).items():
        if type(threshold) not in (int, float) or threshold < 0:
            raise ConfigError(f"data.kernos.payment_thresholds.{currency}: expected a number, such as 5000")
    if thresholds := ours.get("payment_thresholds"):
        ours = {**ours, "payment_thresholds": {name.strip().upper(): figure for name, figure in thresholds.items()}}
    floor = load_yaml(_FLOOR)
    for key, value in ours.get("floor", {}).items():
        # The floor's rules would skip what they cannot read, and so protect less.
        if key not in floor:
            raise ConfigError(f"data.kernos.floor.{key}: unknown key; the floor has {', '.join(floor)}")
        if not isinstance(value, list) or not all(isinstance(item, str) and item for item in value):
            raise ConfigError(f"data.kernos.floor.{key}: expected a list of strings")
        floor[key] = value
    return {**data, "kernos": {**ours, "floor": floor}}


def as_json(document: Mapping[str, Any], origin: str) -> dict[str, Any]:
    """YAML's dates and numeric keys become text, as they do in opa."""
    try:
        text = json.dumps(document, ensure_ascii=False, allow_nan=False, default=_date_as_text)
        plain: dict[str, Any] = from_json_whole(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"{origin}: data must be what JSON can hold: {error}") from None
    return plain


def _date_as_text(value: object) -> str:
    if not isinstance(value, date):
        raise TypeError(f"found {type(value).__name__}")
    return value.isoformat()


def _merge(first: Mapping[str, Any], more: Mapping[str, Any], origin: str, place: str = "data") -> dict[str, Any]:
    merged = dict(first)
    for key, value in more.items():
        if key in first and not (isinstance(value, dict) and isinstance(first[key], dict)):
            raise ConfigError(f"{origin}: another data file sets {place}.{key} too; keep it in one place")
        merged[key] = _merge(first[key], value, origin, f"{place}.{key}") if key in first else value
    return merged
