"""What a sandbox blocked, as the caller and the receipt are told it."""

import re

from kernos.masking import mask_text
from kernos.tools.files.git_history import HISTORY
from kernos.visible import visible

MOST, _LONGEST = 50, 400
# One `rm -rf .git` is refused thousands of times.
_IN_REPOSITORY = re.compile(rf"(/objects|/refs)/.+(?=: {HISTORY}$)|(/\.git/hooks)/.+\.sample(?=: it is protected$)")


class Blocks:
    def __init__(self) -> None:
        self._attempts: dict[bool, dict[str, None]] = {False: {}, True: {}}
        self._left_out = 0

    def add(self, attempt: str, routine: bool) -> None:
        attempts, attempt = self._attempts[routine], _IN_REPOSITORY.sub(r"\1\2/*", attempt)
        if len(attempts) < MOST:
            attempts[attempt] = None
        elif attempt not in attempts and not routine:
            self._left_out += 1

    def told(self, failed: bool) -> list[str]:
        """Each attempt once, in order. What programs try routinely comes last, and only if it may explain a failure."""
        attempts = [*self._attempts[False], *(self._attempts[True] if failed else ())][:MOST]
        return [*map(_shown, attempts), *([f"and {self._left_out} more"] if self._left_out else ())]


def _shown(attempt: str) -> str:
    """The command chose the names in it, and it is printed to terminals."""
    text = visible(mask_text(attempt))
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"
