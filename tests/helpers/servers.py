"""A real Redis and a real sccache-dist farm, on this machine's loopback."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import environ
from pathlib import Path
from shutil import which

import requests

from torchkiln.routes.compile.farm import SCCACHE

PASSWORD = "hunter2hunter2"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextmanager
def _daemon(argv, is_up, log):
    with log.open("w") as sink:
        env = environ | {"SCCACHE_NO_DAEMON": "1", "SCCACHE_LOG": "sccache_dist::build=trace"}
        daemon = subprocess.Popen(argv, stdout=sink, stderr=sink, env=env, cwd=log.parent)
    try:
        for _ in range(600):
            assert daemon.poll() is None, log.read_text()
            with suppress(OSError):
                if is_up():
                    break
            time.sleep(0.1)
        yield daemon
    finally:
        daemon.kill()
        daemon.wait()


@contextmanager
def redis(folder):
    port, log = free_port(), folder / "redis.log"
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with _daemon([*argv, "--requirepass", PASSWORD], lambda: "Ready" in log.read_text(), log):
        yield f"redis://{PASSWORD}@127.0.0.1:{port}"


@dataclass
class Farm:
    address: str
    worker: subprocess.Popen
    log: Path


@contextmanager
def farm(folder):
    """Started as docs/guides/caches.md says."""
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-qq", "-t", folder, SCCACHE], check=True
    )
    program, scheduler = folder / "bin" / "sccache-dist", f"127.0.0.1:{free_port()}"
    (folder / "scheduler.toml").write_text(f"""
        public_addr = "{scheduler}"
        client_auth = {{ type = "token", token = "{PASSWORD}" }}
        server_auth = {{ type = "token", token = "workers" }}""")
    (folder / "worker.toml").write_text(f"""
        public_addr = "127.0.0.1:{free_port()}"
        scheduler_url = "http://{scheduler}"
        scheduler_auth = {{ type = "token", token = "workers" }}
        cache_dir = "{folder}/toolchains"
        [builder]
        type = "overlay"
        build_dir = "{folder}/build"
        bwrap_path = "{which("bwrap")}"
        """)

    def status():
        url = f"http://{scheduler}/api/v1/scheduler/status"
        return requests.get(url, headers={"Accept": "application/json"}).json()

    def start(role, config, is_up):
        return _daemon([program, role, "--config", config], is_up, folder / f"{role}.log")

    with (
        start("scheduler", "scheduler.toml", status),
        start("server", "worker.toml", lambda: status()["num_servers"]) as worker,
    ):
        yield Farm(f"http://{PASSWORD}@{scheduler}", worker, folder / "server.log")
