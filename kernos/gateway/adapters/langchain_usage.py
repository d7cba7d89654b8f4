"""Charging each answer of a LangChain model once, whether a callback, middleware or a tool node sees it first."""

from typing import Any

from kernos.documents import digest, to_json
from kernos.gateway.adapters import installed_by
from kernos.gateway.adapters.meter import Meter
from kernos.holder import acting_as
from kernos.recent import Recent

with installed_by("langgraph"):
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import LLMResult

_CHARGED = "kernos_charged"


class Charging(BaseCallbackHandler):
    """The mark that it leaves on a message goes into the checkpoint."""

    def __init__(self, meter: Meter) -> None:
        self._meter = meter
        self._seen = Recent[bool](4096, lambda _: 1)
        """A message that a node puts together from a stream has the id of the one that was charged, but no mark."""

    def on_llm_end(self, response: LLMResult, **_: Any) -> None:
        # Where there are several choices, each states the usage of them all.
        for message in (getattr(choices[0], "message", None) for choices in response.generations if choices):
            self.charge(message)
            if message and message.id:
                self._seen.put(message.id.encode(), True)

    def charge(self, message: object, key: str | None = None) -> None:
        if isinstance(message, AIMessage) and (tokens := _uncharged(message)):
            self._meter.charge(tokens, key)
            message.response_metadata[_CHARGED] = True

    def charge_once(self, message: AIMessage, turn: str) -> None:
        """For a message that is in a checkpoint already, unmarked, and so is seen by each call and each resume."""
        if (context := acting_as.get()) and not self._seen.get((message.id or "").encode()):
            self.charge(message, digest(to_json((context.run_id, turn))))
        message.response_metadata[_CHARGED] = True


def _uncharged(message: AIMessage) -> int:
    usage = message.usage_metadata
    return usage["total_tokens"] if usage and not message.response_metadata.get(_CHARGED) else 0
