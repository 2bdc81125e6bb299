"""Several hosts on one Linux machine, with links of a chosen bandwidth. Needs root and iproute2.

Each worker has a network namespace and a scratch folder of its own. A further namespace, the hub,
holds the bridge that joins them, the scheduler and the calling thread. Nothing links them to the
machine's own network, so nothing in them can be reached from outside.
"""

import ctypes
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import psutil

from dxjoin.errors import ClusterError
from experiments.harness import cluster
from generators import checks

HUB_ADDRESS = "10.77.0.1"
_NAME = re.compile(r"dxjoin-(\d+)-[0-9a-f]{6}-\w+")
_MOST_WORKERS = 200
_START_SECONDS = 90
_CLONE_NEWNET, _PR_SET_PDEATHSIG = 0x40000000, 1


@dataclass(frozen=True)
class ShapedCluster:
    client: Any
    hub: str
    hosts: Sequence[str]

    def shape(self, mbit: float) -> None:
        """Limits what each worker sends, and what it receives, to this many Mbit/s."""
        # The bucket must hold a timer tick's bytes, and the largest packet that veth passes on.
        burst = max(2**17, round(mbit * 1e6 / 8 / 250))
        bucket = f"root tbf rate {round(mbit * 1e6)}bit burst {burst} latency 50ms"
        for number, host in enumerate(self.hosts):
            _run(f"tc -n {host} qdisc replace dev eth0 {bucket}")
            _run(f"tc -n {self.hub} qdisc replace dev port{number} {bucket}")


def obstacle() -> str | None:
    """Why this process cannot make a shaped cluster, or None if it can."""
    if sys.platform != "linux" or not (shutil.which("ip") and shutil.which("tc")):
        return "it needs Linux, with iproute2's ip and tc"
    try:
        with _namespace("probe"):
            return None
    except ClusterError:
        return "creating a network namespace needs root"


@contextmanager
def shaped_cluster(workers: int = 2, memory_limit: str = "auto") -> Iterator[ShapedCluster]:
    """Starts `dask scheduler` and `dask worker` processes, and removes everything on leaving.

    Inside the block this thread, and whatever it starts, is in the hub. A server that it binds
    to HUB_ADDRESS can be reached by every worker.
    """
    checks.require(0 < workers <= _MOST_WORKERS, "workers", workers, f"1 to {_MOST_WORKERS}")
    _remove_abandoned()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dxjoin-hosts-")))
        hub = stack.enter_context(_namespace("hub"))
        _run(f"ip -n {hub} link add switch type bridge")
        _raise_link(hub, "switch", HUB_ADDRESS)
        scheduler = f"tcp://{HUB_ADDRESS}:8786"
        arguments = f"scheduler --host {scheduler} --dashboard-address {HUB_ADDRESS}:8787"
        stack.enter_context(_dask(hub, arguments.split(), scratch / "scheduler"))
        hosts = []
        for number in range(workers):
            host, address = stack.enter_context(_namespace(f"w{number}")), f"10.77.0.{number + 2}"
            _run(f"ip -n {hub} link add port{number} type veth peer name eth0 netns {host}")
            _run(f"ip -n {hub} link set port{number} master switch up")
            _raise_link(host, "eth0", address)
            arguments = f"worker {scheduler} --host {address} --nthreads 1 --no-dashboard "
            arguments += "--dashboard-address 127.0.0.1:0 --memory-limit"
            folder = scratch / f"worker-{number}"
            stack.enter_context(_dask(host, [*arguments.split(), memory_limit], folder))
            hosts.append(host)
        stack.enter_context(_inside(hub))
        client = stack.enter_context(cluster.join(scheduler, workers, _START_SECONDS))
        yield ShapedCluster(client, hub, hosts)


def _run(command: str) -> str:
    done = subprocess.run(command.split(), capture_output=True, text=True, check=False)
    if done.returncode:
        raise ClusterError(f"`{command}` failed: {' '.join(done.stderr.split())}")
    return done.stdout


def _raise_link(namespace: str, link: str, address: str) -> None:
    _run(f"ip -n {namespace} address add {address}/24 dev {link}")
    _run(f"ip -n {namespace} link set {link} up")


@contextmanager
def _namespace(role: str) -> Iterator[str]:
    """Deleting a namespace deletes its links and their queues too."""
    name = f"dxjoin-{os.getpid()}-{uuid4().hex[:6]}-{role}"
    _run(f"ip netns add {name}")
    try:
        _run(f"ip -n {name} link set lo up")
        yield name
    finally:
        _run(f"ip netns delete {name}")


def _remove_abandoned() -> None:
    """Deletes the empty namespaces that a killed run of this module left."""
    for found in _NAME.finditer(_run("ip netns list")):
        with suppress(ClusterError):
            if not psutil.pid_exists(int(found[1])) and not _run(f"ip netns pids {found[0]}"):
                _run(f"ip netns delete {found[0]}")


@contextmanager
def _inside(namespace: str) -> Iterator[None]:
    def enter(descriptor: int) -> None:
        if ctypes.CDLL(None, use_errno=True).setns(descriptor, _CLONE_NEWNET):
            raise ClusterError(f"Cannot enter {namespace}: {os.strerror(ctypes.get_errno())}.")

    with open("/proc/thread-self/ns/net") as home, open(f"/var/run/netns/{namespace}") as away:
        enter(away.fileno())
        try:
            yield
        finally:
            enter(home.fileno())


@contextmanager
def _dask(namespace: str, arguments: Sequence[str], folder: Path) -> Iterator[None]:
    folder.mkdir()
    own = {"DASK_TEMPORARY_DIRECTORY": str(folder), "POLARS_MAX_THREADS": "1"}
    prctl = ctypes.CDLL(None).prctl
    process = subprocess.Popen(
        ["ip", "netns", "exec", namespace, sys.executable, "-m", "dask", *arguments],
        env=os.environ | own | {"DASK_LOGGING__DISTRIBUTED": "error"},
        start_new_session=True,
        # The kernel ends the process if this one is killed before it can clean up.
        preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)),
    )
    try:
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
