"""`kernos policy`: write, check, test and compare policies."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kernos.cli.comparing import diff, shadow
from kernos.cli.options import common_options, json_option, policy_argument
from kernos.cli.output import emit, fields, report, say, shown, table
from kernos.cli.reporting import Reports, report_options
from kernos.errors import ConfigError, KernosError

if TYPE_CHECKING:
    from kernos.authoring.cookbook import Written
    from kernos.authoring.reports import Item
    from kernos.authoring.subject import Subject
    from kernos.config.includes import Include
    from kernos.engine.wasm.build import SidecarUse

Job = Callable[["Subject", "list[Item]"], bool]
"""It adds what it finds to the list, and returns whether the policy passed."""

_WATCHED = (".rego", ".yaml", ".yml", ".json")
_watch = click.option("--watch", is_flag=True, help="Run again whenever a file is saved.")


@click.group(commands=[diff, shadow])
def command() -> None:
    """Write, check, test and compare policies.

    POLICY is one or more folders, a bundle definition or a built bundle. Without it, the configured policy is meant.
    """


@command.command()
@click.argument("name")
@click.option("--from", "recipe", metavar="RECIPE", help="Start from a recipe; `kernos policy recipes` lists them.")
@click.option("--folder", type=click.Path(file_okay=False, path_type=Path), help="Default: the first of `policies`.")
@common_options
def new(name: str, recipe: str | None, folder: Path | None, config: Path, as_json: bool) -> None:
    """Write a policy and its test. A recipe also adds what it needs to the configuration."""
    from kernos.authoring.cookbook import write_recipe
    from kernos.authoring.scaffold import write_policy
    from kernos.authoring.subject import Subject

    taken: tuple[str, ...] = ()
    if folder is None:
        subject = Subject.find(config)
        # `finance.refunds` belongs in teams/finance/policies.
        folders = (path for path in subject.folders if not path.is_file())
        folder = max(folders, key=lambda path: "." in name and name.partition(".")[0] in path.parts, default=None)
        if folder is None:
            raise ConfigError("`policies` in the configuration names no folder; add one, or give --folder")
        with suppress(ConfigError):
            taken = subject.bundle.analysis.policies
    if name in taken:
        raise ConfigError(f"a policy is named {name} already; choose another name")
    written = None if recipe is None else write_recipe(recipe, folder, name, config)
    files = [str(file) for file in (written.files if written else write_policy(folder, name))]
    if as_json:
        emit({"policy": name, **(written._asdict() if written else {}), "files": files})
        return
    say(f"Wrote {' and '.join(files)}.")
    if written:
        _tell_of_recipe(written, config)
    say(f"The policy applies once a remit's `policy_set`, or `always`, names {name}.")


def _tell_of_recipe(written: "Written", config: Path) -> None:
    if written.added:
        say(f"Added to {config}: {', '.join(written.added)}.")
    if any(not entry.startswith("tools.") for entry in written.added):
        say("Facts and data classes apply at once, whether or not the policy does.")
    for tool in written.kept:
        say(f"Kept your {tool}, which differs from the recipe's. Fit the new files and entries to it.")
    say(f"\nTo adapt:\n{written.adapt}\n\nThen run `kernos policy check` and `kernos policy test`.")


@command.command()
@json_option
def recipes(as_json: bool) -> None:
    """List the recipes for `kernos policy new NAME --from RECIPE`."""
    from kernos.authoring import cookbook

    if as_json:
        emit({"recipes": cookbook.recipes()})
    else:
        table(["recipe", "rule"], list(cookbook.recipes().items()))


@command.command()
@policy_argument
@_watch
@report_options
@common_options
def check(named: tuple[Path, ...], watch: bool, reports: Reports, config: Path, as_json: bool) -> None:
    """Find the faults that would let a rule be skipped, and list when each policy applies. Exits 1 on findings."""
    _run(partial(_check, as_json=as_json), named, reports, watch, as_json)


@command.command()
@policy_argument
@click.option("--min-coverage", type=click.FloatRange(0, 100), default=0, help="Fail below this percentage of lines.")
@_watch
@report_options
@common_options
def test(
    named: tuple[Path, ...], min_coverage: float, watch: bool, reports: Reports, config: Path, as_json: bool
) -> None:
    """Run the *_test.rego tests and the *_test.yaml scenarios. Exits 1 if any fails, or if there is none."""
    _run(partial(_test, min_coverage=min_coverage, as_json=as_json), named, reports, watch, as_json)


@command.command()
@json_option
def reference(as_json: bool) -> None:
    """Print every reason code and input field, as Markdown."""
    from kernos.authoring import reference

    made = reference.reference()
    if as_json:
        reasons = [reason._asdict() for reason in (*made.checks, *made.others, *made.python)]
        emit({"reasons": reasons, "fields": [field._asdict() for field in made.fields]})
    else:
        click.echo(made.markdown(), nl=False)


def _run(job: Job, named: tuple[Path, ...], reports: Reports, watch: bool, as_json: bool) -> None:
    from kernos.authoring.subject import Subject
    from kernos.config.watching import snapshot

    config = reports.config

    def once() -> tuple[Subject, bool]:
        with reports.writing() as items:
            subject = Subject.find(config, named)
            subject.require_local()
            return subject, _passes(job, subject, items, as_json)

    if not watch:
        raise SystemExit(0 if once()[1] else 1)
    subject = Subject.find(config, named)
    subject.require_local()
    with suppress(KeyboardInterrupt):
        while True:
            places = _watched(subject, config, named)
            look = partial(snapshot, places, lambda file: file.suffix.lower() in _WATCHED)
            before = look()
            try:
                subject, _ = once()
            except KernosError as error:
                say(f"kernos: {error}", err=True)
            if places == _watched(subject, config, named):
                say("Watching for changes. Ctrl-C ends.\n", err=True)
                while look() == before:
                    time.sleep(0.3)


def _watched(subject: "Subject", config: Path, named: tuple[Path, ...]) -> "list[Path | Include]":
    return [subject.config.file or config, *subject.config.includes, *named, *subject.folders]


def _passes(job: Job, subject: "Subject", items: "list[Item]", as_json: bool) -> bool:
    """A policy or test that does not load is this command's finding, and no wrong call of it."""
    from kernos.authoring.reports import load_faults

    try:
        return job(subject, items)
    except ConfigError as error:
        items += load_faults(error)
        findings = [{key: getattr(item, key) for key in ("file", "line", "code", "message")} for item in items]
        report(as_json, {"ok": False, "findings": findings}, str(error))
        return False


def _check(subject: "Subject", items: "list[Item]", as_json: bool) -> bool:
    from kernos.authoring.people import people_of
    from kernos.authoring.reports import of_findings
    from kernos.policy.check import WAIVING

    analysis, always = subject.bundle.analysis, list(subject.always)
    findings = analysis.findings(subject.tools, people_of(subject.config))
    waivers = analysis.waivers(findings)
    items += of_findings(findings)
    by_name = [name for name in analysis.policies if name not in always]
    uses = _sidecar_uses(subject) if subject.engine == "wasm" else None
    if as_json:
        found = [finding._asdict() for finding in findings]
        sidecar = {} if uses is None else {"sidecar": [use._asdict() for use in uses]}
        listed = {"waivers": [waiver._asdict() for waiver in waivers], "always": always, "by_name": by_name}
        emit({"ok": not findings, "findings": found, **listed, **sidecar})
        return not findings
    for finding in findings:
        say(shown(str(finding)))
    for waiver in waivers:
        say(shown(f"{waiver.file}:{waiver.line}: waives {waiver.code}: {waiver.reason}"))
    fields({"always on": always or "none", "when a remit names them": by_name or "none"})
    if uses is not None:
        rows = [(use.policy or "every call", use.file and f"{use.file}:{use.line}", use.why) for use in uses]
        table(["uses the sidecar", "at", "for"], rows, empty="Every rule runs in Wasm.")
    if not subject.tools:
        say("No tools are configured, so arguments, tool ids, kinds and unused waivers were not checked.")
    if findings:
        say(f"{WAIVING.capitalize()}.")
    blocking = sum(finding.fails_open for finding in findings)
    say(f"Findings: {len(findings)}, of which {blocking} would stop a load." if findings else "No findings.")
    return not findings


def _sidecar_uses(subject: "Subject") -> "list[SidecarUse] | None":
    try:
        from kernos.engine.wasm.build import sidecar_uses
    except ConfigError as missing:  # no fault of the policies
        say(f"kernos: {missing}", err=True)
        return None
    return sidecar_uses(subject.bundle)


def _test(subject: "Subject", items: "list[Item]", min_coverage: float, as_json: bool) -> bool:
    from textwrap import indent

    from kernos.authoring.reports import of_tests
    from kernos.authoring.testing import run_tests

    results = run_tests(subject)
    items += of_tests(results, min_coverage)
    failed, passed = len(results.failed), len(results.outcomes) - len(results.failed)
    ok = passed > 0 and not failed and results.percent >= min_coverage
    if as_json:
        coverage = {"percent": round(results.percent, 1), "files": results.coverage} if results.outcomes else None
        emit({"ok": ok, "passed": passed, "failed": failed, "tests": results.outcomes, "coverage": coverage})
    if not results.outcomes:
        folders = ", ".join(map(str, subject.folders)) or "a bundle, which holds none; name its definition"
        say(f"No tests: no test_ rule in a *_test.rego file, and no *_test.yaml, in {folders}.", err=as_json)
    elif not as_json:
        for outcome in results.failed:
            say(f"FAILED {indent(str(outcome), '    ').lstrip()}")
        rows = [
            (each.file, f"{each.lines - len(each.uncovered)}/{each.lines}", each.spans) for each in results.coverage
        ]
        table(["policy", "lines run", "never run"], rows)
        short = f", short of {min_coverage:g}%" if results.percent < min_coverage else ""
        say(f"{passed} passed, {failed} failed. The tests ran {int(results.percent)}% of policy lines{short}.")
    return ok
