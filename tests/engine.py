"""Starts a Docker engine of our own, and makes base images for it without a registry."""

import json
import re
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import docker
import psutil


@contextmanager
def running():
    """Gives its address. It has no network of its own, and leaves the machine's firewall alone."""
    # Not pytest's folder: a socket's path may have only about a hundred characters.
    with tempfile.TemporaryDirectory(prefix="engine", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        address = f"unix://{folder}/docker.sock"
        (folder / "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key"}))
        argv = ["dockerd", f"--config-file={folder}/daemon.json", f"--host={address}"]
        argv += [
            f"--data-root={folder}/data",
            f"--exec-root={folder}/run",
            f"--pidfile={folder}/pid",
        ]
        argv += ["--bridge=none", "--iptables=false", "--ip-forward=false", "--ip-masq=false"]
        with (folder / "log").open("w") as log:
            daemon = subprocess.Popen([*argv, "--cgroup-parent=torchkiln"], stdout=log, stderr=log)
        try:
            while "API listen on" not in (folder / "log").read_text():
                assert daemon.poll() is None, (folder / "log").read_text()
                time.sleep(0.2)
            yield address
        finally:
            daemon.terminate()
            daemon.wait()
            for mount in psutil.disk_partitions(all=True):
                if mount.mountpoint.startswith(name):
                    subprocess.run(["umount", "--lazy", mount.mountpoint], check=False)


def import_debian(address, name, tar):
    """A minimal Debian 12, from the machine's own mirror."""
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(RELEASE) $(REPO_URI)"]
    mirror = re.search(r"^bookworm (\S+)", subprocess.check_output(query, text=True), re.MULTILINE)[
        1
    ]
    options = ["--quiet", "--variant=apt", '--aptopt=Acquire::Check-Valid-Until "false"']
    subprocess.run(
        ["mmdebstrap", *options, "bookworm", tar, f"deb {mirror} bookworm main"], check=True
    )
    with docker.APIClient(address, timeout=600) as api:
        answer = api.import_image(str(tar), *name.rsplit(":", 1))
    assert "error" not in json.loads(answer.splitlines()[-1])
    tar.unlink()
