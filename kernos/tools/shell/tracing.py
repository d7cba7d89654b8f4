"""Following a shell text from its start, to learn which files it names.

The folder and the variables are followed through `cd`, assignments and loops. Each has a list of the values that it
could have, with `UNKNOWN` for what the text does not fix. Nothing is run.
"""

import os
import re
from fnmatch import fnmatchcase
from itertools import islice, pairwise, product
from pathlib import Path

from kernos.tools.shell.grammar import Allowance
from kernos.tools.shell.operands import GREPS, UNKNOWN, Touch, arguments, files_of, found_by, touched_by
from kernos.tools.shell.script import Block, Simple, steps
from kernos.tools.shell.words import ANYTHING, Unreadable, Word, as_bytes, as_text, unbraced
from kernos.tools.shell.wrappers import program_of, started_by

Values = list[str]
Variables = dict[str, Values]

_MOST = 256
"""A word that could have more values is unknown."""
_EXPANSION = re.compile(r"\$(\w+|[-@*#?$!])|\$\{([^{}]*)\}|`([^`]*)`|[$<>]\(|\{\}")
_PARAMETER = re.compile(r"(\w+)(?:\[[@*\d]\])?(?:(%%?|##?|:?-)([^$`]*))?")
_PIPES = ("|", "|&")
_FILTERS = {"sort", "uniq", "head", "tail", "cut", "awk", *GREPS}
_DECLARING = {"export", "local", "declare", "readonly", "typeset"}
_PLAIN_NAME = f"_{UNKNOWN}"
"""A number, a date or the like: it is no way out of a folder."""


class _Shell:
    def __init__(self, variables: Variables) -> None:
        self.variables = dict(variables)
        self.otherwise: Variables = {}
        """What they still are if the chain of `&&` was cut short."""

    def merge(self, others: Variables) -> None:
        for name, values in others.items():
            self.variables[name] = _few([*self.variables.get(name, ()), *values])

    def end_chain(self) -> None:
        self.merge(self.otherwise)
        self.otherwise = {}

    def assign(self, name: str, values: Values, surely: bool) -> None:
        if not surely:
            self.otherwise[name] = _few([*self.otherwise.get(name, ()), *self.variables.get(name, ())])
        self.variables[name] = _few(values)


class Trace:
    """`touches` has each file with the folder that the command runs in."""

    def __init__(self, text: str, folder: str, repository: str, temporary: str) -> None:
        self.touches: dict[tuple[Touch, str], None] = {}
        self._repository, self._temporary, self._allowance = repository, temporary, Allowance()
        self._output = [UNKNOWN]
        """What the last command printed."""
        start = {"PWD": [folder], "HOME": [str(Path.home())], "TMPDIR": [temporary]}
        self._script(as_bytes(text), _Shell(start))

    def _script(self, text: str, shell: _Shell) -> None:
        try:
            simples = steps(text, self._allowance)
        except Unreadable:
            # It is listed as a command that could be anything.
            self._output = [UNKNOWN]
            return
        entered: list[tuple[Block, _Shell]] = []
        traps = []
        for simple, following in pairwise([*simples, Simple(), Simple()]):
            while entered and entered[-1][0] not in simple.blocks:
                block, outer = entered.pop()
                if not block.is_subshell:
                    shell.end_chain()
                    outer.merge(shell.variables)
                shell = outer
            if simple.after not in ("&&", *_PIPES) and len(simple.blocks) == len(entered):
                shell.end_chain()
            for block in simple.blocks[len(entered) :]:
                entered.append((block, shell))
                shell = _Shell(shell.variables)
            if simple.words[:1] == [Word("trap")]:
                # It runs at the end, when its variables are set.
                traps.append(simple)
            else:
                self._step(simple, _Shell(shell.variables) if following.after in _PIPES else shell)
        for simple in traps:
            self._step(simple, shell)

    def _step(self, simple: Simple, shell: _Shell) -> None:
        piped = self._output if simple.after in _PIPES else [UNKNOWN]
        stdin = ANYTHING
        for redirect in (*simple.outer, *simple.redirects):
            if redirect.operator.startswith("<<"):
                stdin, piped = redirect.target, [UNKNOWN]
            elif redirect.operator == "<" and redirect.target.unknown and redirect.target.text.startswith("<("):
                piped = self._substituted(redirect.target.text[2:-1], shell)
            elif not ("&" in redirect.operator[1:] and re.fullmatch(r"\d*-?", redirect.target.text)):
                writes = ">" in redirect.operator
                piped = piped if writes else [UNKNOWN]
                for path in self._values(redirect.target, shell, piped):
                    self._touch(Touch("write" if writes else "read", path), shell)
        surely = simple.after not in ("&&", "||")
        if simple.words:
            self._command(simple.words, shell, stdin, piped, surely)
            return
        for name in dict(simple.values):
            given = [
                value for each, word in simple.values if each == name for value in self._values(word, shell, piped)
            ]
            shell.assign(name, given, surely)

    def _command(self, words: list[Word], shell: _Shell, stdin: Word, piped: Values, surely: bool) -> None:
        program = (program_of(words[0]) or "").lower()
        choices = [self._values(word, shell, piped) for word in words[1:]]
        given = [value for values in choices for value in values]
        started = started_by(words, stdin)
        if program == "find" or not any(isinstance(each, list) for each in started):
            # The last word may be where the others go, so each of its values gets a turn there.
            for last in choices[-1] if choices and program in ("cp", "mv", "ln") else [None]:
                argv = given if last is None else [*given[: -len(choices[-1])], last]
                for touch in touched_by(program, argv, as_text(stdin.text)):
                    self._touch(touch, shell)
        self._set(program, given, shell, piped, surely)
        self._output = self._printed(program, given, shell, piped)
        # What ssh starts is on another machine.
        for each in started if program != "ssh" else ():
            inner = _shell_for(program, given[: len(given) - len(each) + 1] if isinstance(each, list) else [], shell)
            if isinstance(each, list):
                self._allowance.spend("commands")
                if program == "find":
                    piped = found_by(given)
                    each = [w._replace(text="{}") if w.unknown and w.text.endswith("{}") else w for w in each]
                self._command(each, inner, stdin, piped, surely)
            elif not each.unknown:
                if program.endswith("sh") and each in words:
                    inner.variables |= {str(at): values for at, values in enumerate(choices[words.index(each) :])}
                self._script(each.text, inner)

    def _set(self, program: str, given: Values, shell: _Shell, piped: Values, surely: bool) -> None:
        operands = [word for word in given if word == "-" or not word.startswith("-")]
        if program in ("cd", "pushd", "popd"):
            goes_back = program == "popd" or operands == ["-"]
            targets = shell.variables.get("OLDPWD", [UNKNOWN]) if goes_back else operands or shell.variables["HOME"]
            folders = _folders(targets, shell)
            shell.assign("OLDPWD", shell.variables["PWD"], True)
            shell.assign("PWD", folders, surely and all(map(os.path.isdir, folders)))
        elif program in _DECLARING:
            assigned = [word.partition("=") for word in operands if "=" in word]
            for name in {name for name, _, _ in assigned}:
                shell.assign(name, [value for each, _, value in assigned if each == name], surely)
        elif program in ("read", "mapfile", "readarray", "unset"):
            for name in operands:
                shell.assign(name, [UNKNOWN] if program == "unset" else piped, surely)

    def _printed(self, program: str, given: Values, shell: _Shell, piped: Values) -> Values:
        """As far as that is names of files."""
        operands = files_of(program, read := arguments(program, given))
        if program in _FILTERS and not (program in GREPS and (operands or read.has("-l", "--files"))):
            return piped if not operands or operands[0].isdigit() else [UNKNOWN]
        if program == "mktemp":
            folders = [word.rpartition("/")[0] for word in operands if "/" in word]
            folders += operands[:1] if read.has("-p") else read.values("--tmpdir")
            return [f"{[*folders, self._temporary][0]}/tmp.{UNKNOWN}"]
        if (program in GREPS and not read.has("-h", "-o")) or program in ("ls", "fd"):
            roots = operands[program == "fd" :] or ["."]
            names = [UNKNOWN, ".*"] if program == "ls" and read.has("-a", "-A") else [UNKNOWN]
            return [f"{root}/{name}" for root in roots for name in names]
        if program == "git" and "--show-toplevel" in given:
            return [
                self._repository if f"{at}/".startswith(f"{self._repository}/") else at for at in shell.variables["PWD"]
            ]
        if program == "git":
            is_name = {"ls-files", "--name-only", "-l", "status", "HEAD", "describe", "branch"} & set(given)
            return [_PLAIN_NAME if is_name and "-C" not in given else UNKNOWN]
        printed = {
            **{name: [_PLAIN_NAME] for name in ("date", "seq", "basename", "nproc", "uname", "whoami")},
            **dict.fromkeys(("echo", "realpath", "readlink"), operands),
            "dirname": [os.path.dirname(word) or (UNKNOWN if word[0] == UNKNOWN else ".") for word in operands],  # noqa: PTH120
            "find": found_by(given),
            "pwd": shell.variables["PWD"],
        }
        return printed.get(program) or [UNKNOWN]

    def _touch(self, touch: Touch, shell: _Shell) -> None:
        for folder in shell.variables["PWD"]:
            self._allowance.spend("words")
            self.touches[touch, folder] = None

    def _values(self, word: Word, shell: _Shell, piped: Values) -> Values:
        """Globs stay as they are."""
        if not word.unknown:
            # The shell leaves a quoted `~` alone.
            return [re.sub("^~", "./~", as_text(word.text))]
        text = re.sub(r"^(\w+=)?~(?=/|$)", r"\1${HOME}", word.text)
        parts, at = [], 0
        while found := _EXPANSION.search(text, at):
            parts.append([as_text(text[at : found.start()])])
            at = _closing(text, found.end()) if found[0].endswith("(") else found.end()
            if found[0] == "{}":
                parts.append(piped)
            elif found[0] in ("<(", ">("):
                parts.append(["/dev/null"])
            elif found[0] == "$(" or found[3] is not None:
                parts.append(self._substituted(found[3] or text[found.end() : at - 1], shell))
            else:
                parts.append(_parameter(found[1] or found[2], shell))
        joined = _few(["".join(each) for each in islice(product(*parts, [as_text(text[at:])]), _MOST + 1)])
        if not word.splits:
            return joined
        pieces = [piece for value in joined for piece in (value.split() if "$" in text else [value])]
        return _few(list(islice((each for piece in pieces for each in unbraced(piece)), _MOST + 1)) or [""])

    def _substituted(self, text: str, shell: _Shell) -> Values:
        if text.startswith("("):
            return [_PLAIN_NAME]
        # Its files are noted where the text lists it as a command, with the quotes that a word has lost.
        before, self.touches = (self._output, self.touches), {}
        self._script(text, _Shell(shell.variables))
        printed, (self._output, self.touches) = self._output, before
        return printed


def _shell_for(wrapper: str, options: Values, shell: _Shell) -> _Shell:
    inner = shell if wrapper in ("eval", "builtin", "command", "time") else _Shell(shell.variables)
    if wrapper in ("env", "sudo", "uv", "poetry", "pnpm", "yarn"):
        for folder in arguments("env", options).values("-C", "-D", "--chdir", "--directory", "--cwd"):
            inner.assign("PWD", _folders([folder], inner), True)
    return inner


def _folders(targets: Values, shell: _Shell) -> Values:
    joined = (
        target if target.startswith(("/", UNKNOWN)) else f"{folder}/{target}"
        for target in targets
        for folder in shell.variables["PWD"]
    )
    return [UNKNOWN if folder.startswith(UNKNOWN) else os.path.normpath(folder) for folder in joined]


def _parameter(written: str, shell: _Shell) -> Values:
    if written in ("$", "!", "?", "#", "RANDOM"):
        return [_PLAIN_NAME]
    if not (found := _PARAMETER.fullmatch(written)):
        return [UNKNOWN]
    name, operator, pattern = found.groups("")
    values = shell.variables.get(name, [UNKNOWN])
    return values if operator in ("", "-", ":-") else [_trimmed(value, operator, pattern) for value in values]


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """`${name%pattern}` and its three relatives."""
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        cut = length if operator[0] == "#" else len(value) - length
        gone, kept = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if fnmatchcase(gone, pattern):
            return kept or UNKNOWN
    return value


def _closing(text: str, at: int) -> int:
    depth = 1
    for bracket in re.compile(r"[()]").finditer(text, at):
        if not (depth := depth + (1 if bracket[0] == "(" else -1)):
            return bracket.end()
    return len(text)


def _few(values: Values) -> Values:
    distinct = list(dict.fromkeys(values))
    return distinct if len(distinct) <= _MOST and all(len(value) < 10_000 for value in distinct) else [UNKNOWN]
