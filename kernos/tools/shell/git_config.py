"""Which changes a confined command may make to `.git/config`.

git reads that file later, outside the sandbox, and many of its settings run a program or say where a push goes. So
only the settings listed here may differ, and git itself says what a text means.
"""

import re
import subprocess
from collections import Counter
from typing import NamedTuple

PATH = "/usr/local/bin:/usr/bin:/bin"

_ANY = r".*"
_HARMLESS = {
    r"core\.(repositoryformatversion|filemode|logallrefupdates|precomposeunicode|autocrlf|eol|quotepath)": _ANY,
    r"core\.(bare|symlinks)": "false",
    r"core\.ignorecase": "true",
    r"extensions\.(objectformat|refstorage)": r"\w+",
    r"user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)": _ANY,
    # Editors keep notes of their own here, which move with a renamed branch.
    r"branch\..+\.(?!mergeoptions$)[\w-]+": _ANY,
    r"remote\.[\w.-]+\.fetch": r"\+?refs/[^:]+:refs/remotes/.+",
    r"remote\.[\w.-]+\.tagopt": "--(no-)?tags",
}
_FOLLOWS = re.compile(r"branch\..+\.(push)?remote")
_PUSH_DEFAULT = "remote.pushdefault"
_REMOTE = re.compile(r"remote\.(.+)\.(\w+)")
# A folder could have hooks that the command wrote, and `name::address` runs a helper.
_URL = re.compile(r"(https?|ssh|git)://\w[^\s]*|(\w[\w.-]*@)?\w[\w.-]*:(?!:|//)[\w~/][^\s]*", re.ASCII)
_MARK = "sandboxed"
"""On a remote that a command added. A later command may change that one, and none of the user's."""
_MADE = f"kernos.{_MARK}"
"""In a repository that a command made."""


class Setting(NamedTuple):
    key: str
    value: str


def checked_change(old: str, new: str, just_made: bool = False) -> dict[str, str]:
    """The `text` to write, or a `refusal`. Texts are bytes, as Latin-1."""
    if just_made:
        old = f"[kernos]\n\t{_MARK} = true\n"
        new = f"{new}\n{old}".lstrip("\n")
    try:
        before, after = _settings(old), _settings(new)
        users = _remotes(before) - _remotes(before, _MARK)
        if unmarked := sorted(_remotes(after) - users - _remotes(after, _MARK)):
            new += "".join(f'[remote "{name}"]\n\t{_MARK} = true\n' for name in unmarked)
            after = _settings(new)
    except (OSError, subprocess.SubprocessError):
        return {"refusal": "git could not read it"}
    fixed = [_fixed(before, users), _fixed(after, users)]
    if fixed[0] != fixed[1]:
        was, would_be = map(Counter, fixed)
        differing = [*(would_be - was), *(was - would_be)]
        return {"refusal": f"a command may not change {_shown(differing[0].key) if differing else 'its order'}"}
    refusal = _redirected_push(before, after, users)
    return {"refusal": refusal} if refusal else {"text": new}


def _redirected_push(before: list[Setting], after: list[Setting], users: set[str]) -> str | None:
    """A plain `git push` goes to the remote that a branch follows, the default one, the only one, or `origin`."""
    had, has = _remotes(before), _remotes(after)
    picked_before, picked = (
        {value for key, value in settings if key == _PUSH_DEFAULT or _FOLLOWS.fullmatch(key)}
        for settings in (before, after)
    )
    # git takes a name that is no remote for a folder, whose hooks the command could write.
    if gone := sorted(picked & (had - has)):
        return f"a branch still follows the remote {gone[0]}"
    is_commands = not users and any(key == _MADE for key, _ in before)
    if not picked <= {".", *picked_before, *(has if is_commands else users)}:
        return "a branch may follow only a remote that was set up outside the sandbox"
    for name in sorted(() if is_commands else _remotes(list(set(after) - set(before)))):
        # Where there is no remote, nobody is in the habit of pushing, and git asks where to until a branch follows one.
        if name in picked or (users and name == "origin"):
            return f"a plain `git push` could go to the remote {name}, so set it up outside the sandbox"
    return None


def _settings(text: str) -> list[Setting]:
    listed = subprocess.run(
        ["git", "config", "--file", "-", "--no-includes", "--list", "--null"],
        input=text.encode("latin-1"), env={"PATH": PATH}, cwd="/", capture_output=True, check=True, timeout=10,
    )  # fmt: skip
    return [Setting(*entry.partition("\n")[::2]) for entry in listed.stdout.decode("latin-1").split("\0")[:-1]]


def _remotes(settings: list[Setting], having: str = "url") -> set[str]:
    found = filter(None, (_REMOTE.fullmatch(key) for key, _ in settings))
    return {remote[1] for remote in found if remote[2] == having}


def _fixed(settings: list[Setting], users: set[str]) -> list[Setting]:
    own = _remotes(settings, _MARK) - users
    return [setting for setting in settings if not _is_free(setting, own)]


def _is_free(setting: Setting, own: set[str]) -> bool:
    key, value = setting
    remote = _REMOTE.fullmatch(key)
    if remote and remote[1] in own and remote[2] in (_MARK, "url"):
        # A remote that is named like a URL would stand in for it.
        return bool(re.fullmatch(r"[\w.-]+", remote[1]) and (remote[2] == _MARK or _URL.fullmatch(value)))
    return bool(_FOLLOWS.fullmatch(key)) or any(
        re.fullmatch(name, key) and re.fullmatch(values, value, re.DOTALL) for name, values in _HARMLESS.items()
    )


def _shown(key: str) -> str:
    """The middle of a key can be a URL with a password."""
    return re.sub(r"\..*[:/].*\.", ".*.", key)
