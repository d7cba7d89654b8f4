"""Telling a slip of the keyboard from another name."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known name that `word` differs from only by case, separators and one slip. Strict enough to refuse on."""
    return next((name for name in sorted(known) if name != word and _one_slip(_bare(word), _bare(name))), None)


def is_typo(one: str, other: str) -> bool:
    """A near miss between words of the data, where `tier1` and `tier2`, or `date` and `rate`, are both meant."""
    ours, theirs = _bare(one), _bare(other)
    if one == other or re.findall(r"\d+", one) != re.findall(r"\d+", other):
        return False
    if ours == theirs:
        return bool(ours)
    if min(len(ours), len(theirs)) < 5 or ours[0] != theirs[0] or ours.removesuffix("s") == theirs.removesuffix("s"):
        return False
    is_replaced = len(ours) == len(theirs) and sorted(ours) != sorted(theirs)
    are_words = re.fullmatch("[a-z]{12,}", one + other) and one[-1] == other[-1]
    return _one_slip(ours, theirs) and bool(are_words or not is_replaced)


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    """A fix that names the closest known name, if any is close."""
    names = sorted(known)
    closest = near_miss(word, names) or next(iter(get_close_matches(word, names, 1, 0.7)), None)
    return f"did you mean `{closest}`?" if closest else otherwise


def _bare(word: str) -> str:
    return re.sub(r"[-_.:\s]", "", word.casefold())


def _one_slip(one: str, other: str) -> bool:
    if min(len(one), len(other)) < 3 or max(len(one), len(other)) < 4:
        return one == other
    while one and one[:1] == other[:1]:
        one, other = one[1:], other[1:]
    swapped = one[:2] == other[:2][::-1] and one[2:] == other[2:]
    return swapped or one[1:] == other[1:] or one[1:] == other or one == other[1:]
