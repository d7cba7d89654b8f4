"""From a capability to the executor that its tool names.

The executor runs only once the capability is used up. An error that it did not foresee is told by its type alone.
"""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from kernos.api import EffectFailed, Intent, Performed
from kernos.errors import KernosError
from kernos.pinning import pinned

if TYPE_CHECKING:
    from kernos.kernel import Kernel


@pinned
def execute(kernel: "Kernel", capability: str, tool: str, args: dict[str, Any]) -> Performed:
    """Use up the capability and cause its effect. Raises `Refused`, or `EffectFailed` with the receipt."""
    from kernos.tools.registry import unknown

    registered = kernel.tools.get(tool) if isinstance(tool, str) else None
    if registered is None or (run := registered.spec.run) is None:
        raise unknown(tool, to_execute=True)
    executor = resolve_name(run.executor)
    return carried_out(kernel, capability, tool, args, lambda intent: executor(kernel, intent, run))


def carried_out(
    kernel: "Kernel", capability: str, tool: str, args: dict[str, Any], executor: Callable[[Intent], Any]
) -> Performed:
    def action(intent: Intent) -> Any:
        try:
            return executor(intent)
        except KernosError:
            raise
        except Exception as error:
            # An error that nobody foresaw may have come after the effect, and its text may hold a credential.
            cause = f"the executor failed with {type(error).__name__}"
            raise EffectFailed(cause, "partial" if intent.writes else "failed") from error

    return kernel.carry_out(capability, tool, args, action)
