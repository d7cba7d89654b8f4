"""What well-known programs do with their arguments. Of any other program, each argument could name a file to read.

Words come here expanded, with `UNKNOWN` for each part that the text does not fix.
"""

import re
from collections.abc import Iterator
from itertools import dropwhile, pairwise, takewhile
from typing import Literal, NamedTuple

from kernos.tools.shell.searching import Search, from_basic, from_fixed

UNKNOWN = "\ue000"
_EVERY_FILE = UNKNOWN * 2
"""What a `find` gives that picks no names."""

Action = Literal["look", "read", "search", "write", "fill", "link", "move", "delete"]
"""`look` sees only names. `search` reads all below a folder and `fill` writes there. The last three act on the
name itself, and not on where it leads; `move` and `delete` take all below it too."""


class Touch(NamedTuple):
    action: Action
    path: str
    inside: str = ""
    """If `path` is a folder, the name in it that is meant."""
    search: Search | None = None
    """If lines of the files below `path` are shown, which."""


class Arguments(NamedTuple):
    options: list[tuple[str, str]]
    operands: list[str]

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names and value]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


GREPS = _names("grep egrep fgrep rg ag ack")
_NO_FILES = _names(
    "echo printf export declare local readonly typeset unset set read which type command basename dirname realpath "
    "readlink mktemp tr seq sleep kill alias eval trap xargs true false : exit return"
)
_LOOKING = _names("ls stat test [ du tree cd pushd fd")
_SCRIPTED = GREPS | _names("sed gsed awk gawk jq yq")
"""Their first operand is a pattern or a program, unless an option gives that."""
_CHANGING = _names("touch mkdir tee truncate shred sponge mkfifo gzip gunzip bzip2 xz dos2unix ed ex vi vim nano")
_COPYING = _names("cp mv ln install rsync scp")
_COMPILING = _names("cc c++ gcc g++ clang clang++ go rustc swiftc pandoc sort curl")
_VALUED = {
    **dict.fromkeys(_COMPILING, "o"),
    **dict.fromkeys(GREPS, "efABCm"),
    **dict.fromkeys(("cp", "mv", "ln"), "tS"),
    **dict.fromkeys(("awk", "gawk"), "fvFi"),
    **dict.fromkeys(("sed", "gsed"), "ef"),
    **dict.fromkeys(("perl", "ruby"), "eEMI"),
    "rg": "efABCmgtT",
    "curl": "oHXuAdFT",
    "git": "mSG",
    "gh": "tbq",
    "install": "tmog",
    "mkdir": "m",
    "patch": "odip",
    "rsync": "e",
    "scp": "iPoF",
    "tar": "fC",
    "touch": "dtr",
    "truncate": "sr",
    "unzip": "dx",
    "env": "CDu",
    "eslint": "c",
    "wget": "OPo",
    "tree": "ILP",
    **dict.fromkeys(("uv", "virtualenv"), "p"),
    "zip": "x",
}
"""The short options that take a value."""
_TEXT = re.compile(r"--(?:message|title|body|grep|regexp|expression|header|exclude(?:-dir)?|ignore|filter|format|jq)")
_OUTPUT = re.compile(r"--(?:out(?:put)?(?:-?(?:file|dir|directory|document))?|target-dir(?:ectory)?|directory-prefix)")
_LONG_VALUED = re.compile(
    r"--(?:i?glob|include|type(?:-not)?|max-(?:count|depth)|(?:after-|before-)?context|directory|chdir|cwd|file|config|python)"
)
_SHORT_TEXT = {**dict.fromkeys(_SCRIPTED | {"perl", "ruby"}, "eF"), "git": "mSG", "gh": "tbq", "tree": "IP", "zip": "x"}
_SHORT_OUTPUT = {**dict.fromkeys(_COMPILING, "o"), "wget": "Oo", "patch": "o"}
_GIT_CHANGES = _names(
    "add am apply checkout cherry-pick clean commit merge mv pull rebase reset restore revert rm stash switch"
)
_NARROWING = re.compile(r"-(?:i?(?:name|path|regex|wholename)|empty|[acm](?:time|min)|newer|size)")
_PATCHED = re.compile(r"^[ \t]*\*\*\* (?:(?:Add|Update|Delete) File|Move to):(.+)$", re.MULTILINE)


def touched_by(program: str, words: list[str], stdin: str) -> Iterator[Touch]:
    """Paths are as written, so a relative one starts in the command's folder."""
    if program in _NO_FILES:
        return
    if program in ("find", "git"):
        yield from _find(words) if program == "find" else _git(words)
        return
    if program in ("apply_patch", "applypatch"):
        yield from (Touch("write", path) for path in patched_files("\n".join([*words, stdin])))
        return
    given = arguments(program, words)
    yield from _in_options(program, given)
    files = files_of(program, given)
    if program in _LOOKING:
        yield from (Touch("look", file) for file in files)
    elif program in ("rm", "rmdir", "unlink", "rimraf", "trash"):
        is_recursive = any(name in ("-r", "-R") or name.startswith("--r") for name, _ in given.options)
        yield from (Touch("delete" if is_recursive or program in ("rimraf", "trash") else "link", f) for f in files)
    elif program in _COPYING:
        yield from _copied(program, given)
    elif program in ("tar", "zip", "unzip"):
        yield from _archived(program, given)
    elif program in GREPS and (program in ("rg", "ag", "ack") or given.has("-r", "-R", "--recursive")):
        yield from (Touch("search", file, search=_search(program, given)) for file in files or ["."])
    else:
        yield from (Touch("read", part) for file in files for part in _parts(file))
        yield from _changed(program, given, files)
        if program in GREPS or program in ("cat", "head", "tail"):
            search = _search(program, given) if program in GREPS else Search("")
            tops = (file.removesuffix(_EVERY_FILE) for file in files if file.endswith(f"/{_EVERY_FILE}"))
            yield from (Touch("look", top, search=search) for top in tops)


def patched_files(patch: str) -> list[str]:
    """The files of a patch in the format of Codex's `apply_patch`."""
    return [path.strip() for path in _PATCHED.findall(patch)]


def arguments(program: str, words: list[str]) -> Arguments:
    """As getopt reads them, with options in any place."""
    if program == "tar" and words and words[0].isalpha():
        words = [f"-{words[0]}", *words[1:]]
    given, valued, rest = Arguments([], []), _VALUED.get(program, ""), iter(words)
    for word in rest:
        if word == "--":
            given.operands.extend(rest)
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            takes = any(names.fullmatch(name) for names in (_TEXT, _OUTPUT, _LONG_VALUED))
            given.options.append((name, next(rest, "") if takes and not equals else value))
        elif word.startswith("-") and word != "-":
            letters = "".join(takewhile(lambda letter: letter not in valued and letter.isalnum(), word[1:]))
            given.options.extend((f"-{letter}", "") for letter in letters)
            if tail := word[1 + len(letters) :]:
                is_valued = tail[0] in valued
                given.options.append((f"-{tail[0]}", tail[1:] or next(rest, "")) if is_valued else ("-", tail))
        else:
            given.operands.append(word)
    return given


def files_of(program: str, given: Arguments) -> list[str]:
    operands = [each for each in given.operands if each and (program not in ("curl", "wget") or "://" in each)]
    has_script = given.has("-f", "--regexp", "--expression", "--file", "--files") or bool(given.values("-e"))
    return operands[1:] if program in _SCRIPTED and not has_script else operands


def found_by(words: list[str]) -> list[str]:
    """What `find` could give. A name that it asks for is tried as a glob near the top, where the protected ones are."""
    names = [value for option, value in pairwise(words) if option in ("-name", "-iname")]
    if {"!", "-not", "-prune"} & set(words):
        names = []
    below = [UNKNOWN if _picks_names(words) else _EVERY_FILE, *names, *(f".*/{name}" for name in names)]
    return [f"{root}/{name}" for root in _roots(words) for name in below]


def _picks_names(words: list[str]) -> bool:
    """Whether a `find` asks for some names, or leaves the hidden ones out."""
    for before, test, value, after in zip(["", *words], words, words[1:], [*words[2:], ""], strict=False):
        leaves_out = before in ("!", "-not") or after == "-prune"
        if re.fullmatch("-i?(?:name|path|regex)", test) and (not leaves_out or re.search(r"\.(?:\*|env)", value)):
            return True
    return False


def _search(program: str, given: Arguments) -> Search | None:
    """None if it shows only names or counts."""
    is_grep, is_rg = program.endswith("grep"), program == "rg"
    if given.has("-l", "-c", "-q", "--count", "--quiet", "--files", "--files-with-matches", "--name-only"):
        return None
    if (types := given.values("-t", "--type")) and not {"sh", "all"} & set(types):
        return None
    patterns = given.values("-e", "--regexp") or given.operands[:1]
    if program == "fgrep" or given.has("-F", "--fixed-strings"):
        patterns = [from_fixed(each) for each in patterns]
    elif program in ("grep", "git") and not given.has("-E", "-P", "--extended-regexp", "--perl-regexp"):
        patterns = [from_basic(each) for each in patterns]
    pattern = "|".join(patterns).replace("\n", "|")
    if UNKNOWN in pattern or given.has("-v", "--invert-match", "-f", "--file", "--passthru"):
        pattern = ""
    elif given.has("-w", "--word-regexp"):
        pattern = rf"\b(?:{pattern})\b"
    if given.has("-i", "-S", "--ignore-case", "--smart-case") or program == "ag":
        pattern = f"(?i){pattern}"
    globs = given.values("--include", "-g", "--glob", "--iglob")
    globs += [f"!{glob}" for glob in given.values("--exclude", "--exclude-dir", "--ignore")]
    if program == "git":
        specs = given.operands[not given.values("-e") :]
        globs += [re.sub(r"^:(?:[!^]|\(exclude\))", "!", spec) for spec in specs if re.search("^:|[*]", spec)]
    unrestricted = sum(name in ("-u", "--unrestricted") for name, _ in given.options)
    sees_hidden = given.has("--hidden") or ("-", ".") in given.options or unrestricted > is_rg
    sees_ignored = unrestricted or given.has("--no-ignore", "--no-ignore-vcs", "--no-index")
    skips_hidden = program in ("rg", "ag") and not sees_hidden
    return Search(pattern, tuple(globs), skips_hidden, not (is_grep or program == "ack" or sees_ignored))


def _roots(words: list[str]) -> list[str]:
    paths = dropwhile(lambda word: word in ("-H", "-L", "-P"), words)
    return list(takewhile(lambda word: word[:1] not in "-(!", paths)) or ["."]


def _find(words: list[str]) -> Iterator[Touch]:
    yield from (Touch("look", root) for root in _roots(words))
    yield from (Touch("write", file) for option, file in pairwise(words) if option.startswith(("-fprint", "-fls")))
    if ("-delete" in words or "rm" in words) and not any(map(_NARROWING.fullmatch, words)):
        yield from (Touch("delete", root) for root in _roots(words))
    elif "-delete" in words:
        yield from (Touch("delete", path) for path in found_by(words))


def _parts(word: str) -> list[str]:
    """A path may be a part of a word, as in `key=@path`, `HEAD:path` or `path:/mount`."""
    if "://" in word:
        return re.findall(r"file://(/.*)", word)
    return [word] if re.search(r"\s", word) else list(dict.fromkeys([word, *re.split("[=@:,<]", word)]))


def _in_options(program: str, given: Arguments) -> Iterator[Touch]:
    for name, value in given.options:
        if not value or value == "-" or _TEXT.fullmatch(name) or name[1:] in [*_SHORT_TEXT.get(program, "")]:
            continue
        if _OUTPUT.fullmatch(name) or name[1:] in [*_SHORT_OUTPUT.get(program, "")]:
            yield Touch("write", f"{value}/{UNKNOWN}" if "dir" in name else value)
        elif not value.startswith("!"):
            yield from (Touch("read", part) for part in _parts(value))


def _changed(program: str, given: Arguments, files: list[str]) -> Iterator[Touch]:
    if program in ("chmod", "chown", "chgrp"):
        # A mode such as `-x` looks like an option.
        yield from (Touch("fill", file) for file in files[1:] or files)
    elif program == "dd":
        yield from (Touch("write", file[3:]) for file in files if file.startswith("of="))
    elif program == "virtualenv" or (re.match("python|uv$", program) and files[:1] == ["venv"]):
        yield from (Touch("write", f"{folder}/{UNKNOWN}") for folder in files[program != "virtualenv" :][-1:])
    elif program == "patch":
        yield Touch("write", files[0] if files else f"{[*given.values('-d', '--directory'), '.'][0]}/{UNKNOWN}")
    elif (program == "wget" and not given.has("-O", "--spider")) or (program == "curl" and given.has("-O")):
        yield Touch("write", f"{[*given.values('-P'), '.'][0]}/{UNKNOWN}")
    elif program in _CHANGING and not (program in ("gzip", "gunzip", "bzip2", "xz") and given.has("-c", "-l", "-t")):
        yield from (Touch("write", file) for file in files)
    elif given.has("--in-place", "--inplace", "--write", "--fix") or (
        given.has("-i") and program in ("sed", "gsed", "perl", "ruby", "yq", "awk", "gawk", "clang-format")
    ):
        yield from (Touch("fill", file) for file in files)


def _copied(program: str, given: Arguments) -> Iterator[Touch]:
    folders = given.values("-t", "--target-directory")
    *sources, target = [*given.operands, *folders] or ["."]
    if program == "install" and given.has("-d"):
        yield from (Touch("write", folder) for folder in given.operands)
        return
    if program == "ln" and not sources:
        sources, target = [target], "."
    is_remote = re.compile(r"[^/]*:" if program in ("rsync", "scp") else "(?!)").match
    moves = program == "mv" or given.has("--remove-source-files")
    for source in sources:
        if not is_remote(source):
            yield Touch("read" if program == "ln" else "move" if moves else "search", source)
        if not is_remote(target):
            is_content = program == "rsync" and source.endswith("/")
            name = "" if is_content or given.has("-T", "-n") else source.rstrip("/").rpartition("/")[2]
            yield Touch("link" if program in ("ln", "mv") else "fill", target, name)
    if program == "rsync" and not is_remote(target) and any(name.startswith("--del") for name, _ in given.options):
        yield Touch("delete", f"{target}/{UNKNOWN}")


def _archived(program: str, given: Arguments) -> Iterator[Touch]:
    archives = given.values("-f", "--file") if program == "tar" else given.operands[:1]
    members = given.operands if program == "tar" else given.operands[1:]
    folder = [".", *given.values("-C", "--directory", "-d")][-1]
    if program == "zip" or (program == "tar" and given.has("-c", "-r", "-u", "--create")):
        yield from (Touch("write", archive) for archive in archives if archive != "-")
        yield from (Touch("search", _from(folder, member)) for member in members)
        return
    yield from (Touch("read", archive) for archive in archives)
    if given.has("-x", "--extract") if program == "tar" else not given.has("-l", "-p", "-t"):
        yield Touch("fill", folder)


def _git(words: list[str]) -> Iterator[Touch]:
    folder, rest = ".", list(words)
    while rest and rest[0].startswith("-"):
        option, _, value = rest.pop(0).partition("=")
        if not value and rest and option in ("-C", "-c", "--git-dir", "--work-tree", "--namespace"):
            value = rest.pop(0)
        folder = _from(folder, value) if option in ("-C", "--work-tree") else folder
    verb, given = "".join(rest[:1]), arguments("grep" if rest[:1] == ["grep"] else "git", rest[1:])
    touches = [*_in_options("grep" if verb == "grep" else "git", given), *_of_git(verb, given)]
    yield from (touch._replace(path=_from(folder, touch.path)) for touch in touches)


def _of_git(verb: str, given: Arguments) -> Iterator[Touch]:
    operands = given.operands
    if verb in _GIT_CHANGES and operands[:1] not in (["list"], ["show"]):
        yield Touch("write", f"./{UNKNOWN}")
    if verb in ("check-ignore", "ls-files", "status", "reset") or (verb == "rm" and given.has("--cached")):
        return
    if verb == "log" and not given.has("-p", "-u", "--patch"):
        return
    if verb == "config":
        if given.has("--global", "--system") and (operands[1:] or given.has("--unset")) and operands[:1] != ["get"]:
            yield Touch("write", "/etc/gitconfig" if given.has("--system") else "~/.gitconfig")
    elif verb in ("clone", "init") or (verb == "worktree" and operands[:1] in (["add"], ["remove"])):
        paths = [each for each in operands[verb != "init" :] if "://" not in each and "@" not in each]
        yield from (Touch("write", f"{path}/{UNKNOWN}") for path in paths or ["."])
    elif verb in ("checkout", "rm", "mv", "clean") or (verb == "restore" and not given.has("--staged")):
        # What git changes is in the repository, whatever a variable holds.
        yield from (Touch("fill", path) for path in operands if not path.startswith(UNKNOWN))
    elif verb == "grep":
        paths = [path for path in files_of("grep", given) if not re.search("^:|[*]", path)]
        yield from (Touch("search", path, search=_search("git", given)) for path in paths or ["."])
    else:
        yield from (Touch("read", part) for path in operands for part in _parts(path))


def _from(folder: str, path: str) -> str:
    return path if folder == "." or path.startswith(("/", "~/", UNKNOWN)) else f"{folder}/{path}"
