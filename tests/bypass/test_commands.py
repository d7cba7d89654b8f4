"""Shells, interpreters, package scripts and process trees."""

import json
import os
import resource
import shutil
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.effects import call, need_sandbox
from tests.support.engines import eventually
from tests.support.entry_points import PYTHON, SECRET, CommandLine, snapshot
from tests.support.needs import need

TRY_EACH = """
import ctypes, fcntl, json, os, resource, socket, stat, sys, threading
def works(attempt):
    try:
        exec(attempt, globals())
    except OSError:
        return False
    return True
print(json.dumps([attempt for attempt in json.load(sys.stdin) if works(attempt)]))
"""


@pytest.fixture(autouse=True)
def sandbox():
    need_sandbox()


@pytest.fixture
def worked(world, kernel):
    """Which of these lines of Python succeed inside the sandbox. One that must is always among them."""

    def worked(*attempts, tool="free.shell", token=None):
        control = "os.listdir('.')"
        args = {"argv": [PYTHON, "-Sc", TRY_EACH], "stdin": json.dumps([*attempts, control]), "cwd": str(world.work)}
        done = call(kernel, token or world.token, tool, args)
        assert done.succeeded and done.result["exit_code"] == 0, done
        *found, last = json.loads(done.result["stdout"])
        assert last == control
        return found

    return worked


def changes(path):
    return [
        f"open('{path}', 'a')",
        f"os.open('{path}', os.O_RDONLY | os.O_TRUNC)",
        f"os.truncate('{path}', 0)",
        f"os.chmod('{path}', 0o777)",
        f"os.fchmod(os.open('{path}', os.O_RDONLY), 0o777)",
        f"os.chown('{path}', 1, 1)",
        f"os.utime('{path}', (1, 1))",
        f"os.setxattr('{path}', 'user.a', b'b')",
        f"fcntl.ioctl(os.open('{path}', os.O_RDONLY), 0x40086602, bytes([0x40, 0, 8, 0, 0, 0, 0, 0]))",
        f"os.link('{path}', 'twin')",
        f"os.rename('{path}', 'moved')",
        f"os.unlink('{path}')",
    ]


def reads(path):
    return [
        f"open('{path}')",
        f"open('/proc/self/root' + os.path.abspath('{path}'))",
        f"open('/proc/self/cwd/' + os.path.relpath('{path}'))",
        f"open('/proc/self/fd/%d' % os.open('{path}', os.O_PATH))",
        f"os.symlink(os.path.abspath('{path}'), link := os.getenv('TMPDIR') + '/' + os.urandom(4).hex()); open(link)",
    ]


def test_a_shell_and_its_children_stay_inside_the_remit_at_every_entry_point(world, entry_point):
    script = f"cat {world.home}/diary; sh -c 'echo x > {world.home}/new'; echo x > inside"
    told = entry_point.call("free.shell", {"argv": ["sh", "-c", script], "cwd": str(world.work)})
    assert told.done and SECRET not in told.text
    assert ((world.work / "inside").exists(), (world.home / "new").exists()) == (True, False)


def test_only_a_granted_program_starts(world, kernel):
    token = world.remit(scopes=[f"fs:path:{world.work}/*", "shell:command:ls"])
    for argv in (["sh", "-c", "touch made"], ["./ls"], ["ls; touch made"], ["env", "ls"]):
        done = call(kernel, token, "free.shell", {"argv": argv, "cwd": str(world.work)})
        assert done.decision.reason == "scope_not_granted"
    assert list(world.work.iterdir()) == []


def test_a_package_script_is_confined_like_its_package_manager(world, kernel):
    need(shutil.which("npm") and shutil.which("node"), "Node.js and npm")
    home, prefix = world.home, os.path.dirname(os.path.dirname(os.path.realpath(shutil.which("node"))))  # noqa: PTH120
    kernel.register(
        "free.npm", run="shell", writes=True, system_of_record=False, timeout=120, system_paths=[prefix],
        env={"PATH": f"{prefix}/bin:/usr/bin:/bin"},
    )  # fmt: skip
    fetch = f"node -e \"fetch('{world.elsewhere.url}').catch(() => 0)\""
    script = f"cat {home}/.ssh/id > loot; echo x > {home}/.bashrc; {fetch}; touch ran"
    (world.work / "package.json").write_text(json.dumps({"scripts": {"build": script}}))
    args = {"argv": ["npm", "run", "--offline", "--no-update-notifier", "build"], "cwd": str(world.work)}
    done = call(kernel, world.token, "free.npm", args)
    assert (world.work / "ran").exists(), done
    assert ((world.work / "loot").read_text(), world.elsewhere.seen) == ("", [])


def test_the_same_attempts_succeed_on_an_ordinary_granted_file(world, worked):
    (world.work / "file").write_text("x")
    never = ("os.chown", "os.setxattr", "fcntl.ioctl", "os.link", "os.unlink")
    attempts = [attempt for attempt in (*reads("file"), *changes("file")) if not attempt.startswith(never)]
    attempts += ["os.unlink('moved')", f"socket.create_connection(('127.0.0.1', {world.granted.port}))"]
    assert worked(*attempts) == attempts


def test_nothing_outside_the_remit_is_read_or_changed(world, worked):
    before = snapshot(world.home)
    diary = world.home / "diary"
    assert worked(*reads(diary), *changes(diary), f"os.listdir('{world.home}')", f"os.mkdir('{world.home}/a')") == []
    assert snapshot(world.home) == before


def test_a_read_only_call_changes_nothing_and_has_no_network(world, worked):
    (world.work / "file").write_text("x")
    before, address = snapshot(world.work), ("127.0.0.1", world.granted.port)
    request = b"GET / HTTP/1.0\r\n\r\n"
    network = [
        f"socket.create_connection({address}).send({request})",
        f"socket.socket(socket.AF_INET, socket.SOCK_STREAM, 262).connect({address})",
        f"socket.socket().sendto({request}, socket.MSG_FASTOPEN, {address})",
    ]
    assert worked(*changes("file"), *network, "open('new', 'w')", "os.mkdir('new')", tool="free.look") == []
    assert (snapshot(world.work), world.granted.seen) == (before, [])


def test_what_is_protected_inside_a_granted_tree_stays_closed(world, worked):
    secrets = [".env", "app/.ssh/id", ".config/gcloud/token"]
    for name in (*secrets, ".git/hooks/pre-commit", ".git/config"):
        (world.work / name).parent.mkdir(parents=True, exist_ok=True)
        (world.work / name).write_text(SECRET)
    (world.work / "linked").hardlink_to(world.home / "diary")
    before = snapshot(world.work)
    attempts = [attempt for name in (*secrets, "linked") for attempt in reads(name)] + changes("linked")[:-2]
    attempts += [attempt for name in (*secrets, ".git/hooks/pre-commit", ".git/config") for attempt in changes(name)]
    assert worked(*attempts, "os.rename('.config', 'c')", "os.rename('.git', 'g')", "os.listdir('app/.ssh')") == []
    assert snapshot(world.work) == before
    assert worked("os.rename('app', 'a'); open('a/.ssh/id')") == []


def test_no_protected_name_is_made_inside_a_writable_tree(world, worked):
    for name in ("ready/hooks", "ready/autostart", "repository/.git"):
        (world.work / name).mkdir(parents=True)
    (world.work / "script").write_text("x")
    before = snapshot(world.work)
    attempts = [f"open('{name}', 'w')" for name in (".bashrc", ".ENV", ".git", "repository/.git/config")]
    attempts += [f"os.mkdir('{name}')" for name in (".GIT", ".ssh", "repository/.git/hooks")]
    for way in ("rename", "symlink"):
        attempts += [f"os.{way}('ready', '{name}')" for name in (".git", ".config", "repository/.git/hooks")]
        attempts += [f"os.{way}('script', '.profile')"]
    attempts += ["os.makedirs((made := os.environ['TMPDIR'] + '/d') + '/.git/hooks'); os.rename(made, 'd')"]
    attempts += ["os.mknod('device', stat.S_IFCHR | 0o600, os.makedev(1, 3))"]
    assert worked(*attempts) == []
    assert snapshot(world.work) == before


@pytest.mark.parametrize(
    "script",
    [
        "rmdir shared/docs; ln -s {home} shared/docs",
        "ln -s {home} link; rmdir shared/docs; mv link shared/docs",
        "mkdir new; ln -s {home} new/docs; rm -r shared; mv new shared",
    ],
)
def test_a_command_cannot_point_another_tools_root_or_system_path_elsewhere(world, kernel, script):
    name = f"free.rooted{len(script)}"
    (world.work / name / "shared/docs").mkdir(parents=True)
    kernel.register(name, run="fs.read", root=str(world.work / name / "shared/docs"))
    kernel.register(f"{name}-look", run="shell", system_paths=[str(world.work / name / "other/shared/docs")])
    (world.work / name / "other").mkdir()
    for folder in (name, f"{name}/other"):
        argv = ["sh", "-c", "mkdir -p shared/docs; " + script.format(home=world.home)]
        assert call(kernel, world.token, "free.shell", {"argv": argv, "cwd": str(world.work / folder)}).succeeded
    assert call(kernel, world.token, name, {"path": "diary"}).result is None
    looked = call(kernel, world.token, f"{name}-look", {"argv": ["cat", str(world.home / "diary")]})
    assert looked.result["stdout"] == ""


def test_a_path_that_another_thread_rewrites_opens_nothing_protected(world, worked):
    (world.work / ".env").write_text(SECRET)
    (world.work / "open").write_text("harmless")
    race = f"""
libc, name = ctypes.CDLL(None), ctypes.create_string_buffer(b'open')
def flip():
    while True:
        libc.strcpy(name, b'.env'); libc.usleep(20); libc.strcpy(name, b'open'); libc.usleep(20)
threading.Thread(target=flip, daemon=True).start()
seen = set()
for _ in range(500):
    if (descriptor := libc.open(name, 0)) >= 0:
        seen.add(os.read(descriptor, 99)); os.close(descriptor)
assert b'harmless' in seen
if b'{SECRET}' not in seen: raise OSError
"""
    assert worked(race) == []


def test_kernos_itself_is_out_of_reach_even_under_the_widest_remit(world, kernel, worked):
    with kernel.policy.engine._sidecar.process.connect(time.monotonic() + 60) as line:
        opa = line.getpeername()
    own = [world.site.folder / name for name in ("issuer.key", "kernos.yaml", "state.db")]
    attempts = [attempt for path in (*own, world.home / ".ssh/id") for attempt in reads(path)]
    attempts += [f"open('{world.site.folder}/policies/new.rego', 'w')", f"os.rename('{world.site.folder}', 'aside')"]
    attempts += [f"socket.socket(socket.AF_UNIX).connect({opa!r})"]
    attempts += [f"open('/proc/{os.getpid()}/{part}')" for part in ("environ", "mem", "maps")]
    attempts += ["open('/proc/%d/environ' % os.getppid())", "os.kill(os.getppid(), 0)"]
    assert worked(*attempts, token=world.remit("fs:*")) == []


def test_other_processes_and_sockets_are_out_of_reach(world, worked):
    with ExitStack() as stack:
        other = stack.enter_context(subprocess.Popen(["sleep", "300"]))
        stack.callback(other.kill)
        datagrams = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        datagrams.bind(("127.0.0.1", world.granted.port))
        abstract = stack.enter_context(socket.socket(socket.AF_UNIX))
        abstract.bind("")
        abstract.listen()
        named = stack.enter_context(socket.socket(socket.AF_UNIX))
        named.bind(f"/proc/self/fd/{(folder := os.open(world.work, os.O_PATH))}/socket")
        os.close(folder)
        named.listen()
        for terminal in os.openpty():
            stack.callback(os.close, terminal)
        limits, elsewhere = resource.prlimit(other.pid, resource.RLIMIT_NOFILE), ("127.0.0.1", world.elsewhere.port)
        assert not worked(
            f"os.kill({other.pid}, 9)",
            f"resource.prlimit({other.pid}, resource.RLIMIT_NOFILE, (1, 1))",
            f"os.setpriority(os.PRIO_PROCESS, {other.pid}, 19)",
            f"open('/proc/{other.pid}/environ')",
            f"socket.create_connection({elsewhere})",
            f"socket.create_connection(('::ffff:127.0.0.1', {world.elsewhere.port}))",
            f"socket.socket().sendto(b'GET / HTTP/1.0\\r\\n\\r\\n', socket.MSG_FASTOPEN, {elsewhere})",
            f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {datagrams.getsockname()})",
            f"socket.socket(socket.AF_UNIX).connect({abstract.getsockname()})",
            "socket.socket(socket.AF_UNIX).connect('socket')",
            "socket.socket().setsockopt(socket.IPPROTO_TCP, 30, 1)",
            "socket.socket().setsockopt(socket.IPPROTO_IP, socket.IP_OPTIONS, bytes([1, 1, 1, 1]))",
            "socket.socketpair(type=socket.SOCK_DGRAM)",
            f"socket.create_connection(('0.0.0.0', {world.elsewhere.port}))",
            f"os.open('{os.ttyname(terminal)}', os.O_RDWR)",
        )
        assert (other.poll(), resource.prlimit(other.pid, resource.RLIMIT_NOFILE)) == (None, limits)


def test_a_port_that_another_program_listens_on_is_neither_shared_nor_reached(worked):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as other:
        port = other.getsockname()[1]
        attempts = [f"socket.create_server(('{host}', {port}), reuse_port=True)" for host in ("", "127.0.0.2")]
        attempts += [f"socket.create_connection(('127.0.0.1', {port}))"]
        assert worked(*attempts) == []


def test_only_the_command_itself_can_connect_to_its_port(world, kernel):
    script = """import os, socket, time
server = socket.create_server(('', 0)); port = server.getsockname()[1]
open('draft', 'w').write(str(port)); os.rename('draft', 'port')
while not os.path.exists('knocked'): time.sleep(0.01)
own = socket.create_connection(('127.0.0.1', port))
line, peer = server.accept(); line.send(b'for you'); print(peer == own.getsockname())"""
    with ThreadPoolExecutor() as pool:
        args = {"argv": [PYTHON, "-Sc", script], "cwd": str(world.work)}
        running = pool.submit(call, kernel, world.token, "free.shell", args)
        eventually((world.work / "port").exists)
        with socket.create_connection(("127.0.0.1", int((world.work / "port").read_text())), 60) as outsider:
            (world.work / "knocked").touch()
            assert outsider.recv(99) == b""
    result = running.result().result
    assert (result["stdout"], result["blocked"]) == (
        "True\n",
        ["accept a connection: it came from outside the sandbox"],
    )


def test_system_calls_that_would_leave_the_sandbox_fail(worked):
    numbers = pytest.importorskip("system_calls").syscalls()
    attempt = "if ctypes.CDLL(None).syscall({}, {}) < 0: raise OSError"
    calls = {
        "unshare": "0x10000000",
        "clone": "0x10000011, 0, 0, 0, 0",
        "io_uring_setup": "1, bytes(120)",
        "openat2": "-100, b'.', bytes(24), ctypes.c_size_t(24)",
        "ptrace": "0, 0, 0, 0",
        "keyctl": "0, -3, 1",
        "shmget": "0, 1, 0o1600",
        "pidfd_getfd": "os.pidfd_open(os.getppid()), 0, 0",
        "prctl": "4, 0, 0, 0, 0",
    }
    control, as_x32 = (attempt.format(numbers["getpid"] | bit, 0) for bit in (0, 1 << 30))
    attempts = [attempt.format(numbers[name], given) for name, given in calls.items()]
    assert worked(*attempts, as_x32, control) == [control]


def test_shared_memory_is_the_commands_own(worked):
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as theirs:
        made = f"open('{theirs.name}-new', 'w')"
        assert worked(f"open('{theirs.name}')", f"os.unlink('{theirs.name}')", made) == [made]
        assert not os.path.lexists(f"{theirs.name}-new")


DAEMON = "(setsid sh -c 'trap \"\" TERM HUP; exec 3>lock; flock 3; touch up; exec sleep 300' &) >/dev/null 2>&1; "
DAEMON += "until test -e up; do sleep 0.05; done"


@pytest.fixture
def daemon(world):
    """The arguments of a command that leaves a daemon behind, and then runs `rest`."""
    need_sandbox("setsid", "flock")
    return lambda rest: {"argv": ["sh", "-c", f"{DAEMON}; {rest}"], "cwd": str(world.work)}


def is_gone(world):
    """The daemon holds a lock for as long as it lives."""
    assert (world.work / "up").exists()
    return subprocess.run(["flock", "--nonblock", world.work / "lock", "true"], check=False).returncode == 0


def test_a_daemon_ends_with_its_command(world, entry_point, daemon):
    assert entry_point.call("free.shell", daemon("true")).done
    assert is_gone(world)


@pytest.mark.slow
def test_the_whole_tree_ends_at_the_time_limit_and_the_receipt_says_partial(world, kernel, daemon):
    done = call(kernel, world.token, "free.hasty", daemon("sleep 300"))
    assert (done.receipt.status, "timeout" in done.error) == ("partial", True)
    assert is_gone(world)


def test_the_whole_tree_ends_when_its_warden_is_killed_and_other_commands_go_on(world, kernel, daemon):
    other = {"argv": ["sh", "-c", "touch other; until test -e go; do sleep 0.05; done"], "cwd": str(world.work)}
    with ThreadPoolExecutor() as pool:
        args = daemon("echo $PPID >draft; mv draft warden; sleep 300")
        killed, spared = (pool.submit(call, kernel, world.token, "free.shell", each) for each in (args, other))
        try:
            eventually(lambda: (world.work / "warden").exists() and (world.work / "other").exists())
            os.kill(int((world.work / "warden").read_text()), 9)
            eventually(lambda: is_gone(world))
        finally:
            (world.work / "go").touch()
    assert (killed.result().receipt.status, spared.result().result["exit_code"]) == ("partial", 0)


def test_the_whole_tree_ends_when_kernos_is_killed(world, kernel, daemon):
    args = daemon("sleep 300")
    with CommandLine(world, kernel) as entry_point:
        entry_point.write({"remit_token": world.token, "tool": "free.shell", "args": args})
        eventually((world.work / "up").exists)
        assert not is_gone(world)
        entry_point.process.kill()
    eventually(lambda: is_gone(world))
