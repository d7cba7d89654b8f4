"""A fact from a Python function of the operator's."""

import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kernos import deadline
from kernos.config.watching import Version, version_of
from kernos.errors import ConfigError

if TYPE_CHECKING:
    import asyncio

_loaded: dict[Path, tuple[Version, Any]] = {}
"""The modules that were loaded here from a file, and not imported by the program."""


class FactCall(dict[str, Any]):
    """`tool`, `args` and `remit`, as keys and as attributes. It is the function's own copy."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def load(name: str, reference: str, folder: Path | None) -> tuple[Callable[..., Any], Path | None]:
    """The function, and the file that holds it. A module beside the configuration comes before an installed one."""
    module_name, _, attribute = reference.partition(":")
    beside = folder and folder / f"{module_name.replace('.', '/')}.py"
    try:
        module = (
            _from_file(module_name, beside) if beside and beside.is_file() else importlib.import_module(module_name)
        )
        function: Any = reduce(getattr, attribute.split("."), module)
        inspect.signature(function).bind(None, None)
    except Exception as error:  # noqa: BLE001 - importing runs the operator's code
        why = error if isinstance(error, ImportError | AttributeError | SyntaxError) else type(error).__name__
        raise ConfigError(f"facts.{name}.function: {reference} cannot be called as f(call, facts): {why}") from None
    file = getattr(module, "__file__", None)
    return function, Path(file) if file else None


def _from_file(name: str, file: Path) -> Any:
    """The program may have imported it too, and then shares its state with it."""
    known, version, (was, ours) = sys.modules.get(name), version_of(file), _loaded.get(file, (None, None))
    # The known one may be from a folder that has been swapped away and deleted.
    with suppress(OSError):
        if known is not ours and (origin := getattr(known, "__file__", None)) and file.samefile(origin):
            return known
    if version == was:
        return ours
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec
    module = importlib.util.module_from_spec(spec)
    # An installed module of that name keeps its place.
    if is_listed := known is None or any(known is each for _, each in _loaded.values()):
        sys.modules[name] = module
    try:
        # Cached bytecode would miss an edit that keeps the file's size and second.
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    except BaseException:
        if is_listed:
            del sys.modules[name]
            sys.modules.update({name: known} if known else {})
        raise
    _loaded[file] = (version, module)
    return module


def awaited(result: Awaitable[Any], loop: "asyncio.AbstractEventLoop | None", seconds: float) -> Any:
    """On the loop that asked for the decision, whose clients the function may use; else on one that lasts."""
    import asyncio

    return asyncio.run_coroutine_threadsafe(asyncio.wait_for(result, seconds), loop or _own_loop(os.getpid())).result(
        seconds + 1
    )


@cache
def _own_loop(pid: int) -> "asyncio.AbstractEventLoop":
    import asyncio

    loop = asyncio.new_event_loop()
    deadline.in_thread("kernos-facts", loop.run_forever)
    return loop
