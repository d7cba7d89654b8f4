"""The processes of `kernos serve`: one socket, and the workers that answer on it."""

import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from math import ceil
from pathlib import Path
from time import sleep
from typing import Any

import uvicorn
from starlette.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from kernos.config import Config, load
from kernos.config.service import Address, ServiceSettings
from kernos.errors import ConfigError, KernosError
from kernos.gateway.http.connection import IDLE_LIMIT, Connection
from kernos.gateway.listening import bind, check_certificate
from kernos.kernel import Kernel
from kernos.network import is_loopback

_COUNTS = "PROMETHEUS_MULTIPROC_DIR"
"""Names the folder in which workers share their counts. prometheus_client reads it when it is imported."""

_LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
}

log = logging.getLogger("kernos")


def serve(config: Config, listen: Address, workers: int, announce: Callable[[str], None]) -> None:
    """Run until told to stop. `announce` gets the URL once the configuration has proved usable."""
    settings = config.service
    local = is_loopback(listen.host)
    if not (local or settings.tls or settings.url):
        raise ConfigError(
            f"on {listen}, credentials would cross the network in the clear; set service.tls, "
            "or service.url to the address of the proxy that ends TLS in front of this service"
        )
    if settings.tls:
        check_certificate("service.tls", settings.tls.cert_file, settings.tls.key_file)
    os.environ.pop(_COUNTS, None)
    # The server raises the signal again after draining, and the engine and store should still be closed in order.
    for stop in (signal.SIGTERM, signal.SIGINT):
        signal.signal(stop, lambda *_: sys.exit(0))

    # Until there is something to reload.
    signal.signal(signal.SIGHUP, lambda *_: None)

    listener, bound = bind(listen)
    with listener, Kernel(config) as kernel:
        announce(f"{'https' if settings.tls else 'http'}://{bound}")
        if workers == 1:
            kernel.reloader.on_sighup()
            uvicorn.Server(_options(partial(_application, kernel, local), settings, 1)).run([listener])
            return
        kernel.close()
        assert config.file
        with tempfile.TemporaryDirectory(prefix="kernos-metrics-") as counts:
            os.environ[_COUNTS] = counts
            supervisor = _Supervisor(_options(partial(_worker, config.file, local), settings, workers), [listener])
            supervisor.run()
        if any(worker.exitcode == uvicorn.config.STARTUP_FAILURE for worker in supervisor.processes):
            raise ConfigError("a worker could not start; the cause is logged above")


class _Supervisor(Multiprocess):
    def handle_hup(self) -> None:
        """Each worker reloads in place, and keeps its connections."""
        for worker in self.processes:
            if worker.pid and worker.exitcode is None:
                os.kill(worker.pid, signal.SIGHUP)


def _options(factory: Callable[[], ASGIApp], settings: ServiceSettings, workers: int) -> uvicorn.Config:
    tls: dict[str, Any] = {}
    if settings.tls:
        tls = {"ssl_certfile": settings.tls.cert_file, "ssl_keyfile": settings.tls.key_file}
    return uvicorn.Config(
        factory,
        factory=True,
        workers=workers,
        loop="uvloop",
        http=Connection,
        ws="none",
        lifespan="on",
        log_config=_LOGGING,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_LIMIT,
        timeout_graceful_shutdown=ceil(settings.drain),
        timeout_worker_healthcheck=60,
        **tls,
    )


def _application(kernel: Kernel, local: bool) -> ASGIApp:
    from kernos.gateway.http.app import Application

    return Application(kernel, local=local)


def _worker(file: Path, local: bool) -> ASGIApp:
    signal.signal(signal.SIGHUP, lambda *_: None)
    served = Path(os.environ[_COUNTS], "served")
    try:
        kernel = Kernel(load(file))
    except KernosError as error:
        log.error("%s", error)
        if not served.exists():
            sys.exit(uvicorn.config.STARTUP_FAILURE)
        # A worker that is replaced after a bad edit must not end the others. The supervisor starts it again.
        sleep(3)
        # At once: the supervisor would wait a minute for the pulse of a process that is winding down.
        os._exit(1)
    served.touch()
    kernel.reloader.on_sighup()
    threading.Thread(target=_end_with_parent, args=(kernel.config.service.drain,), daemon=True).start()
    return _application(kernel, local)


def _end_with_parent(drain: float) -> None:
    """Even when the parent is killed outright."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    shutil.rmtree(os.environ[_COUNTS], ignore_errors=True)
    os.kill(os.getpid(), signal.SIGTERM)
    sleep(drain + 5)
    os._exit(1)
