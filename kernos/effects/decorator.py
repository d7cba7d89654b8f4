"""Guarding Python functions: a decorated function runs only on an allow, and leaves a receipt."""

import inspect
from base64 import b64encode
from collections.abc import Callable, Collection
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal
from functools import partial, wraps
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec

from kernos.api import Decision, Request, check_optional, spending
from kernos.effects import awaiting
from kernos.errors import ConfigError, Refused
from kernos.holder import acting_as

if TYPE_CHECKING:
    from kernos.interface import Api

Function = TypeVar("Function", bound=Callable[..., Any])

_BINARY = (bytes, bytearray, memoryview)


def guard(kernel: "Api", tool: str, function: Function, context: Collection[str] = ()) -> Function:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f"{tool}: a generator would act after its receipt is written; return a list instead")
    signature = inspect.signature(function)
    parameters = _Parameters(kernel, tool, signature, context)

    def prepare(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Request, inspect.BoundArguments]:
        if (acting := acting_as.get()) is None:
            raise Refused("request_invalid", f"{tool} was called outside `with kernos.acting(token):`")
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return msgspec.structs.replace(acting, tool=tool, args=_arguments(bound, context)), bound

    @wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        request, bound = prepare(args, kwargs)
        with spending(kernel, parameters.decide(request)) as capability:
            parameters.check(request.remit_token)
            done = kernel.carry_out(capability, tool, request.args, lambda _: function(*bound.args, **bound.kwargs))
        return done.result

    @wraps(function)
    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        request, bound = prepare(args, kwargs)
        with spending(kernel, await awaiting.soon(partial(parameters.decide, request), kernel.withdraw)) as capability:
            if not parameters.are_checked:
                await awaiting.soon(partial(parameters.check, request.remit_token))
            done = await awaiting.carry_out(
                kernel, capability, tool, request.args, lambda _: function(*bound.args, **bound.kwargs)
            )
        return done.result

    awaited = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
    return cast(Function, guarded_async if awaited else guarded)


class _Parameters:
    """An argument that the decision does not see would pass unscoped, so the function must fit the tool.

    A service describes a tool only to a remit that names it. A client therefore checks at the first such call.
    """

    def __init__(self, kernel: "Api", tool: str, signature: inspect.Signature, context: Collection[str]) -> None:
        if unknown := set(context).difference(signature.parameters):
            raise ConfigError(f"{tool}: `context` names {min(unknown)!r}, which is no parameter of the function")
        self._kernel, self._tool, self._context, self.are_checked = kernel, tool, set(context), False
        self._seen = {name: parameter for name, parameter in signature.parameters.items() if name not in context}
        if not kernel.is_remote:
            self.check("")

    def check(self, remit_token: str) -> None:
        if self.are_checked or not (view := self._kernel.tool_views(remit_token).get(self._tool)):
            return
        if unseen := self._context.intersection(view.decisive):
            raise ConfigError(f"{view.id}: its scopes or amount depend on {min(unseen)!r}, so `context` cannot name it")
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in self._seen.values()):
            check_optional(view.id, view.optional, self._seen)
        self.are_checked = True

    def decide(self, request: Request) -> Decision:
        """The decision records a fault that stops the check. If it allows the call, `check` again."""
        if not self.are_checked:
            with suppress(Refused):
                self.check(request.remit_token)
        return self._kernel.decide_request(request)


def _arguments(bound: inspect.BoundArguments, context: Collection[str]) -> dict[str, Any]:
    """The call's arguments as JSON. `bound` gets copies, so that they cannot change between decision and effect."""
    named: dict[str, Any] = {}
    try:
        for position, (name, parameter) in enumerate(bound.signature.parameters.items()):
            if name in context or (position == 0 and name in ("self", "cls")):
                continue
            value = bound.arguments[name] = deepcopy(bound.arguments[name])
            more = value if parameter.kind is parameter.VAR_KEYWORD else {name: value}
            if named.keys() & more.keys():
                raise TypeError("two arguments have one name")
            named |= more
        plain = msgspec.to_builtins(named, builtin_types=(Decimal, *_BINARY), enc_hook=_plain, order="deterministic")
        return dict(_labelled(plain))
    except (TypeError, RecursionError) as error:
        advice = "if the agent's framework supplies it, name its parameter in `context=`"
        raise Refused("request_invalid", f"the arguments cannot be decided as JSON: {error}; {advice}") from None


def _labelled(value: Any) -> Any:
    """As bare base64, the bytes of one path would be decided as the text of another."""
    if isinstance(value, _BINARY):
        return {"base64": b64encode(value).decode()}
    if isinstance(value, dict):
        return {key: _labelled(item) for key, item in value.items()}
    return [_labelled(item) for item in value] if isinstance(value, list | tuple) else value


def _plain(value: object) -> Any:
    if isinstance(value, PurePath):
        return str(value)
    if hasattr(value, "model_dump"):
        return value.model_dump()
    raise TypeError(f"a {type(value).__name__} is not JSON")
