"""Two network namespaces with a cable between them, and a torchrun node in each."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil

ADDRESSES = ("192.0.2.1", "192.0.2.2")  # set aside for examples, and routed nowhere else


def why_unavailable():
    if not (shutil.which("ip") and shutil.which("unshare") and shutil.which("nsenter")):
        return "needs iproute2 and util-linux"
    cable = ["ip", "link", "add", "eth0", "type", "veth", "peer", "name", "eth1"]
    trial = subprocess.run(["unshare", "--net", *cable], capture_output=True)
    return "needs the right to make network namespaces" if trial.returncode else None


class Hosts:
    def __init__(self, pids, folder):
        self._pids = pids
        self._folder = folder
        self._nodes = {}

    def _on(self, host, *command):
        return ["nsenter", f"--net=/proc/{self._pids[host]}/ns/net", *map(str, command)]

    def ip(self, host, arguments):
        subprocess.run(self._on(host, "ip", *arguments.split()), check=True)

    def connect(self):
        self.ip(0, f"link add eth0 type veth peer name eth0 netns {self._pids[1]}")
        for host, address in enumerate(ADDRESSES):
            self.ip(host, f"address add {address}/24 dev eth0")
            self.ip(host, "link set lo up")
            self.ip(host, "link set eth0 up")

    @contextmanager
    def link_cut(self):
        self.ip(1, "link set eth0 down")
        yield
        self.ip(1, "link set eth0 up")

    def torchrun(self, host, arguments):
        """Start a node with one rank and a cache of its own. Nobody tells gloo the interface."""
        cache = self._folder / f"cache-{host}"
        environment = {**os.environ, "SEQTRAIN_CACHE": str(cache), "PYTHONFAULTHANDLER": "1"}
        environment.pop("GLOO_SOCKET_IFNAME", None)
        options = [
            "--nnodes=2", "--nproc-per-node=1", "--max-restarts=3", "--monitor-interval=0.2",
            "--rdzv-backend=c10d", f"--rdzv-endpoint={ADDRESSES[0]}:29400",
            f"--local-addr={ADDRESSES[host]}",
            f"--rdzv-conf=is_host={int(not host)},last_call_timeout=1",
        ]  # fmt: skip
        program = [sys.executable, "-m", "torch.distributed.run", *options, "-m", "seqtrain"]
        with self._log(host).open("w") as log:
            command = self._on(host, *program, *arguments)
            self._nodes[host] = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        return self._nodes[host]

    def _log(self, host):
        return self._folder / f"host-{host}.log"

    def shut_down(self):
        """Abort what still runs, so that it logs where it is stuck, and print how the logs end."""
        running = [psutil.Process(node.pid) for node in self._nodes.values() if node.poll() is None]
        ranks = [rank for node in running for rank in node.children()]
        for process in (*running, *ranks):
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGABRT)
        psutil.wait_procs([*running, *ranks], timeout=10)
        for host in self._nodes:
            lines = self._log(host).read_text().splitlines()
            print(f"host {host}:", *(line[-160:] for line in lines[-60:]), sep="\n")


@contextmanager
def two_hosts(folder):
    """Each namespace lasts as long as a process that waits in it for its stdin to close."""
    with ExitStack() as stack:
        holder = ["unshare", "--net", "sh", "-c", "echo; cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holders = [stack.enter_context(subprocess.Popen(holder, **pipes)) for _ in ADDRESSES]
        for process in holders:
            process.stdout.readline()
        hosts = Hosts([process.pid for process in holders], folder)
        stack.callback(hosts.shut_down)
        hosts.connect()
        yield hosts
