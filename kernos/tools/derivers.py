"""The derivers that a tool's `scopes` can name in `from`."""

from typing import Any

from pydantic import ValidationInfo

from kernos.errors import ConfigError
from kernos.tools.deriver import Deriver
from kernos.tools.path import PathDeriver
from kernos.tools.shell import ShellDeriver
from kernos.tools.sql import SqlDeriver
from kernos.tools.template import TemplateDeriver
from kernos.tools.url import UrlDeriver

_BUILT_IN: dict[str, type[Deriver]] = {
    "path": PathDeriver,
    "shell": ShellDeriver,
    "sql": SqlDeriver,
    "template": TemplateDeriver,
    "url": UrlDeriver,
}
_registered: dict[str, type[Deriver]] = {}


def register_deriver(name: str, deriver: type[Deriver]) -> None:
    """Make `from: <name>` available to configurations that are loaded afterwards."""
    if name in _BUILT_IN:
        raise ConfigError(f"the deriver {name!r} is built in; choose another name")
    if not (isinstance(deriver, type) and issubclass(deriver, Deriver)):
        raise ConfigError("a deriver is a subclass of kernos.Deriver or kernos.ArgumentDeriver")
    _registered[name] = deriver


def from_entry(entry: Any, info: ValidationInfo) -> Deriver:
    """Build a deriver from an entry such as `{from: url, arg: url}`."""
    if isinstance(entry, Deriver):
        return entry
    if not isinstance(entry, dict) or not isinstance(entry.get("from"), str):
        raise ValueError("expected an entry such as {from: url, arg: url}")
    settings = dict(entry)
    return _named(settings.pop("from")).model_validate(settings, context=info.context)


def _named(name: str) -> type[Deriver]:
    known = _BUILT_IN | _registered
    if name in known:
        return known[name]
    from importlib.metadata import entry_points

    for plugin in entry_points(group="kernos.derivers", name=name):
        register_deriver(name, plugin.load())
        return _registered[name]
    raise ValueError(f"no deriver is called {name!r}; use one of {', '.join(sorted(known))}")
