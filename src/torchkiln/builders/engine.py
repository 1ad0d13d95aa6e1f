"""A Docker engine: runs one command per container, and leaves no container behind."""

import io
import os
import shlex
import shutil
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING

import docker
import psutil
from docker.errors import APIError, DockerException
from docker.types import DeviceRequest, Mount
from requests import RequestException
from urllib3.exceptions import HTTPError

from torchkiln.model.fingerprint import fingerprint
from torchkiln.model.results import Finding, error
from torchkiln.support import events, offline, offline_items, process
from torchkiln.support.errors import Refusal, failure, refusal
from torchkiln.support.offline_items import Item
from torchkiln.support.secrets import mask_env
from torchkiln.support.watchdog import if_killed

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_OWNER = "torchkiln.owner"
_ENGINE_ERRORS = (DockerException, RequestException, HTTPError)
_PING_SECONDS = 5
_CALL_SECONDS = 600
# torch's data loaders outgrow the engine's own 64 MB. Only what is used takes memory.
_SHARED_MEMORY = "2g"


@dataclass(frozen=True)
class ContainerOptions:
    """Where a command runs."""

    image: str
    # Folders and files of this machine, by where they appear.
    mounts: Mapping[PurePath, Path] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: PurePath = field(default=PurePosixPath("/"))
    network: str | None = None
    has_gpus: bool = False


def answers() -> bool:
    return not probe()


def probe() -> Finding | None:
    """The error, if no engine answers."""
    try:
        docker.from_env(timeout=_PING_SECONDS).close()
    except _ENGINE_ERRORS as problem:
        return _unavailable(problem)
    return None


def _unavailable(problem: Exception) -> Finding:
    place = os.environ.get("DOCKER_HOST", "Docker's default address")
    if "Permission" in str(problem):
        message = f"You may not use the engine at {place}."
        fix = "Join the group docker and log in again."
    else:
        message, fix = f"No engine answers at {place}.", "Start Docker, or set DOCKER_HOST."
    return error("engine-unavailable", message, f"{fix} Or use --builder conda.", [str(problem)])


@contextmanager
def engine_calls() -> Iterator[None]:
    try:
        yield
    except _ENGINE_ERRORS as problem:
        raise failure(
            "engine-failed",
            "The Docker engine failed, or went away.",
            "See that it runs, and run the same command again: finished work is kept.",
            [str(problem)],
        ) from None


class Engine:
    def __init__(self) -> None:
        try:
            self.api = docker.from_env(timeout=_CALL_SECONDS).api
            is_rootless = "rootless" in str(self.api.info().get("SecurityOptions"))
        except _ENGINE_ERRORS as problem:
            raise Refusal(_unavailable(problem)) from None
        # A rootless engine's root is the calling user.
        self._user = "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}"

    @engine_calls()
    def remove_orphans(self) -> int:
        """Removes the containers of commands on this machine that were killed."""
        orphans = []
        for container in self.api.containers(all=True, filters={"label": _OWNER}):
            machine, pid, _ = container["Labels"][_OWNER].rsplit(" ", 2)
            if machine == socket.gethostname() and _owner(int(pid)) != container["Labels"][_OWNER]:
                orphans.append(container["Id"])
        for orphan in orphans:
            with suppress(docker.errors.NotFound):
                self.api.remove_container(orphan, force=True)
        return len(orphans)

    @engine_calls()
    def find(self, image: str) -> str | None:
        """Its id, if the engine has it."""
        try:
            return str(self.api.inspect_image(image)["Id"])
        except APIError as problem:
            # Also for a name that no image can have: the pull then says what is wrong with it.
            if problem.is_client_error():
                return None
            raise

    @engine_calls()
    def image_env(self, image: str) -> dict[str, str]:
        lines = self.api.inspect_image(image)["Config"].get("Env") or []
        return dict(line.partition("=")[::2] for line in lines)

    @engine_calls()
    def pull(self, image: str) -> list[str]:
        """Gives the errors. Most raise nothing, and come as one of the messages."""
        if folder := offline.being_read():
            entry = folder.find(offline_items.image(image))
            return self.load(folder, entry) if entry else ["the offline folder does not have it"]
        events.step("image", f"pulling {image}")
        layers: dict[str, tuple[int, int]] = {}
        try:
            for message in self.api.pull(image, stream=True, decode=True):
                if "error" in message:
                    return [message["error"]]
                detail = message.get("progressDetail") or {}
                if message.get("status") == "Downloading" and "total" in detail:
                    layers[message["id"]] = detail.get("current", 0), detail["total"]
                    done, total = map(sum, zip(*layers.values(), strict=True))
                    events.progress("pulling", done, total, "bytes")
        except APIError as problem:
            return [str(problem.explanation)]
        except DockerException as problem:
            # The SDK's own: a name that is a URL, or a credential helper that fails.
            return [str(problem)]
        return []

    @engine_calls()
    def save(self, folder: offline.Folder, image: str, item: Item | None = None) -> None:
        item, notes = item or offline_items.image(image), {"image": image, "id": self.find(image)}
        if (kept := folder.find(item)) and kept.notes == notes:
            return
        events.step("fetch", f"saving {image}")
        with folder.scratch() as scratch:
            path = scratch / f"{fingerprint(notes)}.tar"
            with path.open("wb") as file:
                file.writelines(self.api.get_image(image))
            folder.keep(item, "images", [path], **notes)

    @engine_calls()
    def load(self, folder: offline.Folder, entry: offline.Entry) -> list[str]:
        """Gives the errors."""
        events.step("image", f"loading {entry.notes['image']}")
        with folder.paths(entry)[0].open("rb") as file:
            return [each["error"] for each in self.api.load_image(file) if "error" in each]

    def command_line(self, setting: ContainerOptions, argv: Sequence[str]) -> str:
        """What repeats a step by hand, once any masked secret is put back."""
        variables = [f"--env={name}={text}" for name, text in mask_env(setting.env).items()]
        return shlex.join(self._docker_run(setting, ["-it", *variables], argv))

    def interact(self, setting: ContainerOptions, argv: Sequence[str]) -> None:
        """The SDK cannot hand over a terminal, so this takes the `docker` command."""
        if not shutil.which("docker"):
            message = "A shell in a container needs the docker command, which is not installed."
            raise refusal("engine-unavailable", message, "Install Docker's client.")
        # In a file, since a command line would show their secrets to every user.
        with tempfile.NamedTemporaryFile("w") as variables:
            variables.writelines(f"{name}={text}\n" for name, text in setting.env.items())
            variables.flush()
            options = ["-it" if os.isatty(0) else "-i", f"--env-file={variables.name}"]
            options.append(f"--label={_OWNER}={_owner(os.getpid())}")
            subprocess.call(self._docker_run(setting, options, argv))

    def _docker_run(
        self, setting: ContainerOptions, options: list[str], argv: Sequence[str]
    ) -> list[str]:
        words = ["docker", "run", "--rm", f"--user={self._user}", f"--workdir={setting.cwd}"]
        words += [f"--network={setting.network}"] if setting.network else []
        words += ["--gpus=all"] if setting.has_gpus else []
        words += [f"--volume={path}:{place}" for place, path in setting.mounts.items()]
        return [*words, *options, "--entrypoint=", setting.image, *argv]

    @engine_calls()
    def run(
        self,
        setting: ContainerOptions,
        argv: Sequence[str],
        log: Path | None = None,
        on_line: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> process.Outcome:
        with if_killed(partial(_remove_containers_of, _owner(os.getpid()), _engine_variables())):
            return self._run(setting, argv, log, on_line, timeout)

    def _run(
        self,
        setting: ContainerOptions,
        argv: Sequence[str],
        log: Path | None,
        on_line: Callable[[str], None] | None,
        timeout: float | None,
    ) -> process.Outcome:
        mounts = [
            Mount(str(place), str(path), type="bind") for place, path in setting.mounts.items()
        ]
        gpus = [DeviceRequest(count=-1, capabilities=[["gpu"]])] if setting.has_gpus else None
        container = self.api.create_container(
            setting.image,
            # Through env, a missing program is an exit code rather than an error of the engine.
            entrypoint=["env"],
            command=list(argv),
            user=self._user,
            # Without a network the default name does not resolve, and Gloo looks it up.
            hostname="localhost" if setting.network == "none" else None,
            working_dir=str(setting.cwd),
            environment=dict(setting.env),
            labels={_OWNER: _owner(os.getpid())},
            host_config=self.api.create_host_config(
                mounts=mounts,
                network_mode=setting.network,
                security_opt=["label=disable"],
                device_requests=gpus,
                shm_size=_SHARED_MEMORY,
            ),
        )["Id"]
        timer = threading.Timer(timeout or threading.TIMEOUT_MAX, self._kill, [container])
        try:
            timer.start()
            chunks = self.api.attach(container, stream=True, logs=True)
            self.api.start(container)
            text = io.TextIOWrapper(io.BufferedReader(_Stream(chunks)), "utf-8", "replace")
            tail = process.read_output(text, setting.env, log, on_line)
            code = self.api.wait(container)["StatusCode"]
            # When it is a compiler that was killed, the exit code does not show it.
            was_starved = self.api.inspect_container(container)["State"]["OOMKilled"]
            return process.Outcome(code, tail, was_starved)
        finally:
            timer.cancel()
            with suppress(*_ENGINE_ERRORS):
                self.api.remove_container(container, force=True)

    def _kill(self, container: str) -> None:
        with suppress(*_ENGINE_ERRORS):
            self.api.kill(container)


def _engine_variables() -> dict[str, str]:
    return {name: text for name, text in os.environ.items() if name.startswith("DOCKER_")}


def _remove_containers_of(owner: str, variables: dict[str, str]) -> None:
    api = docker.from_env(environment=variables).api
    for container in api.containers(all=True, filters={"label": f"{_OWNER}={owner}"}):
        api.remove_container(container, force=True)


def _owner(pid: int) -> str:
    """Process ids are reused, so the start time is part of it."""
    try:
        owner = psutil.Process(pid)
        since_boot = round(owner.create_time() - psutil.boot_time(), 1)
        return (
            ""
            if owner.status() == psutil.STATUS_ZOMBIE
            else f"{socket.gethostname()} {pid} {since_boot}"
        )
    except psutil.Error:
        return ""


class _Stream(io.RawIOBase):
    """The engine's chunks, which may end anywhere, as a file."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._left = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        self._left = self._left or next(self._chunks, b"")
        given, self._left = self._left[: len(view)], self._left[len(view) :]
        view[: len(given)] = given
        return len(given)
