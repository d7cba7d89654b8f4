"""What a gateway has against a call. A doubt can only refuse, so it is taken from anybody."""

from collections.abc import Iterator

from kernos.api import Request
from kernos.config import Config
from kernos.engine.evaluator import Evaluator
from kernos.errors import Refused
from kernos.masking import mask_text
from kernos.remit.token import Remit
from kernos.tools.tool import Tool, covers


def doubted(request: Request, tool: Tool, remit: Remit, evaluator: Evaluator, config: Config) -> Refused | None:
    """The first doubt that is about the whole call, or about an argument on which its decision depends."""
    read = {path and path.partition(".")[0] for path in _read(tool, remit, evaluator, config)}
    for doubt in request.doubts:
        name = doubt.argument
        if name is None or read & {None, name.partition(".")[0]} or (tool.money and tool.money.reads(name)):
            return Refused(doubt.reason, mask_text(doubt.detail))
    return None


def _read(tool: Tool, remit: Remit, evaluator: Evaluator, config: Config) -> Iterator[str | None]:
    """The arguments that a scope, limit, fact or rule reads. None stands for any."""
    claims = remit.document
    for deriver in tool.spec.scopes:
        stated = getattr(deriver, "arg", ())
        yield from [*deriver.needs(), *([stated] if isinstance(stated, str) else stated)] or [None]
    yield from ["method"] * tool.takes_url
    for entry in claims.get("limits", ()):
        yield from entry.get("args", ()) if covers(entry["tools"], tool.id) else ()
    for fact in config.facts.values():
        if covers([*fact.before, *(fact.history.tools if fact.history else ())], tool.id):
            takes_all = fact.function or (fact.history and not all(fact.history.kept_of("args")))
            yield from [None] if takes_all else fact.arguments()
    for writes in {tool.spec.writes, True}:
        policies = (*claims["policy_set"], *config.always)
        names = evaluator.projection_for(policies, tool.id, tool.spec.kind, writes, claims["autonomy"]).args
        yield from [None] if names is None else names
