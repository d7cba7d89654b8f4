import json
from contextlib import chdir

import pytest
from click.testing import CliRunner

from kernos.cli import main


@pytest.fixture(scope="session")
def kernos():
    """Runs a command in a site's folder, in this process, which is quicker. With `--json`, `.json` is its output."""

    def run(site, *args, input=None):
        with chdir(site.folder):
            done = CliRunner().invoke(main, [str(arg) for arg in args], input=input, catch_exceptions=False)
        done.json = json.loads(done.stdout.splitlines()[-1]) if "--json" in args and done.stdout else None
        return done

    return run
