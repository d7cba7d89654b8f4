"""No file, key fetch, engine or lock holds up the event loop. Each test ends its obstacle from the loop itself."""

import asyncio
import os
import signal
import sqlite3
import threading
from contextlib import closing

import pytest

from kernos import AsyncKernel, Deriver, Reach, acting
from kernos.remit import keyring
from tests.support.engines import eventually

NOW = ("clock.now", {})


def decided_after(kernel, lift, *request):
    """If the decision blocked the loop, `lift` would come too late."""

    async def both():
        deciding = asyncio.create_task(AsyncKernel(kernel).decide(*request))
        await asyncio.sleep(0.1)
        waited = not deciding.done()
        lift()
        return waited, (await deciding).reason

    return asyncio.run(both()) == (True, "within_remit")


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def kernel(site):
    with site.kernel() as kernel:
        yield kernel


def locked(path):
    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("CREATE TABLE IF NOT EXISTS invoices (id)")
    connection.execute("BEGIN EXCLUSIVE")
    return closing(connection)


def test_a_tools_locked_database(site, kernel):
    kernel.register("ledger.run", run="sql", database=str(site.files / "shop.db"))
    with locked(site.files / "shop.db") as lock:
        assert decided_after(kernel, lock.rollback, site.token(), "ledger.run", {"query": "select * from invoices"})


def test_a_locked_store(site, kernel):
    assert kernel.decide(token := site.token(), *NOW).allowed
    with locked(site.folder / "state.db") as lock:
        assert decided_after(kernel, lock.rollback, token, *NOW)


def test_a_paused_engine(site, kernel):
    os.kill(opa := kernel.policy.engine.process.pid, signal.SIGSTOP)
    assert decided_after(kernel, lambda: os.kill(opa, signal.SIGCONT), site.token(), *NOW)


def test_a_slow_key_file(site, kernel, monkeypatch):
    assert kernel.decide(token := site.token(), *NOW).allowed
    go, read = threading.Event(), keyring.read_public_keys
    monkeypatch.setattr(keyring, "REREAD", 0)
    monkeypatch.setattr(keyring, "read_public_keys", lambda path: read(path) if go.wait(2) else [])
    assert decided_after(kernel, go.set, token, *NOW)


class Waiting(Deriver):
    def derive(self, args, writes, remit):
        return Reach(("clock:tool:slow" if GO.wait(2) else "late:late:late",))


GO = threading.Event()


def test_somebodys_own_deriver(site, kernel):
    GO.clear()
    kernel.register("clock.slow", writes=False, scopes=[Waiting()])
    assert decided_after(kernel, GO.set, site.token(), "clock.slow", {})


def test_a_caller_that_is_cancelled_is_charged_nothing(site, kernel):
    GO.clear()
    ran, token = [], site.token()

    @kernel.tool("clock.slow", writes=False, scopes=[Waiting()])
    async def slow():
        ran.append(True)

    async def leave():
        with acting(token), pytest.raises(TimeoutError):
            await asyncio.wait_for(slow(), 0.1)
        GO.set()
        await asyncio.to_thread(eventually, lambda: list(kernel.events(kinds=["capability.voided"])))

    asyncio.run(leave())
    assert (ran, kernel.usage(token).calls) == ([], 0)


def test_a_finished_effect_gets_its_receipt_though_its_task_is_cancelled(site, kernel):
    locks = []

    @kernel.tool("clock.now")
    async def now():
        locks.append(locked(site.folder / "state.db").thing)
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    with acting(site.token()), pytest.raises(asyncio.CancelledError):
        asyncio.run(now())
    locks[0].close()
    eventually(lambda: list(kernel.events(reason="succeeded")))


def test_calls_in_a_queue_are_all_answered_while_the_store_stays_locked(new_site):
    site = new_site(decision_deadline=0.5)
    with site.kernel() as kernel:
        twin, capabilities = AsyncKernel(kernel), [kernel.decide(site.token(), *NOW).capability for _ in range(200)]

        async def crowd():
            calls = [twin.consume(capability, *NOW) for capability in capabilities]
            return await asyncio.gather(*calls, return_exceptions=True)

        with locked(site.folder / "state.db"):
            assert {refusal.reason for refusal in asyncio.run(crowd())} == {"store_unavailable"}


def test_steps_that_a_stall_has_sent_to_threads_come_back_to_the_loop(new_site):
    site, in_threads = new_site(), []
    with site.kernel() as kernel:
        token, commit = site.token(spend={}), kernel.database.commit

        def watched(change):
            name = commit(change)
            in_threads.append(threading.current_thread() is not threading.main_thread())
            return name

        async def caller():
            while len(in_threads) < 1000:
                assert (await AsyncKernel(kernel).decide(token, *NOW)).allowed
                await asyncio.sleep(0)

        async def crowd():
            with locked(site.folder / "state.db"):
                callers = asyncio.gather(*(caller() for _ in range(100)))
                await asyncio.sleep(0.3)
            await callers

        assert kernel.decide(token, *NOW).allowed
        kernel.database.commit = watched
        asyncio.run(crowd())
    assert any(in_threads[:100]) and sum(in_threads[-500:]) < 400
