"""Keeping to one configuration while `kernos.reloading` may put another in force."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar, cast

if TYPE_CHECKING:
    from kernos.kernel import Kernel

Method = TypeVar("Method", bound=Callable[..., Any])


def pinned(method: Method) -> Method:
    """For whatever takes a Kernel first: it sees one configuration from its start to its end."""

    @wraps(method)
    def on_one_configuration(kernel: "Kernel", /, *args: Any, **kwargs: Any) -> Any:
        return method(kernel.reloader.pin(kernel), *args, **kwargs)

    return cast(Method, on_one_configuration)


def pinned_view(kernel: "Kernel", attributes: dict[str, Any] | None = None) -> "Kernel":
    """A Kernel that shares these attributes, by default the other's present ones, and that no reload moves on."""
    other = object.__new__(type(kernel))
    other.__dict__ = vars(kernel) if attributes is None else attributes
    return other
