"""A cluster on separate hosts, which are network namespaces of its own, with no way to any other network."""

import os
import pickle
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import pytest
from distributed import Client

SCHEDULER, WORKERS, CALLER = 1, (2, 3, 4), 5

_SETTINGS = {
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT": "10s",
    "DASK_DISTRIBUTED__COMM__TIMEOUTS__TCP": "11s",  # the least that Dask takes
    "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
}


def ip_of(host):
    return f"10.77.0.{host}"


def address_of(host):
    return f"tcp://{ip_of(host)}:8786"


@dataclass(frozen=True)
class Network:
    """The hosts are numbered, and the first of the workers leads a fit. Any process may change the firewalls."""

    name: str

    def on(self, host, *command):
        return ["ip", "netns", "exec", f"{self.name}-{host}", *map(str, command)]

    def block(self, host, others, only="", verdict="drop"):
        """Have a host drop or reject the packets from others, or `only` those that match an nftables expression."""
        rules = "".join(f"ip saddr {ip_of(other)} {only} {verdict}\n" for other in others)
        table = "table inet cut { chain input { type filter hook input priority 0;\n" + rules + "}\n}\n"
        subprocess.run(self.on(host, "nft", "-f", "-"), input=table, text=True, check=True)

    def call(self, function, seconds=400):
        """Return what a function of a client returns on the caller's host, or raise what it raises."""
        ended = subprocess.run(
            self.on(CALLER, sys.executable, "-m", "hosts"),
            input=cloudpickle.dumps(function),
            stdout=subprocess.PIPE,
            env=os.environ | _SETTINGS,
            timeout=seconds,
            check=True,
        )
        outcome = pickle.loads(ended.stdout)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


@contextmanager
def cluster_on_hosts():
    """Yield the network of a scheduler and three workers, or skip the test where it cannot be made."""
    if not (shutil.which("ip") and shutil.which("nft")):
        pytest.skip("separate hosts need iproute2 and nftables")
    network = Network(f"zarrboost-{uuid.uuid4().hex[:8]}")
    with ExitStack() as stack:
        try:
            _connect_hosts(network, stack)
        except subprocess.CalledProcessError as error:
            pytest.skip(f"this machine or user cannot make separate hosts: {error.stderr.strip()}")
        _start(network, stack, SCHEDULER, "scheduler")
        for host in WORKERS:
            _start(network, stack, host, "worker", address_of(SCHEDULER), "--no-nanny", "--nthreads=1")
        yield network


def _connect_hosts(network, stack):
    def run(*command):
        subprocess.run(command, check=True, capture_output=True, text=True)

    def ip(host, words):
        run(*network.on(host, "ip", *words.split()))

    hosts = SCHEDULER, *WORKERS, CALLER
    for host in "switch", *hosts:
        run("ip", "netns", "add", f"{network.name}-{host}")
        stack.callback(run, "ip", "netns", "delete", f"{network.name}-{host}")
    run(*network.on("switch", "nft", "list", "ruleset"))
    ip("switch", "link add bridge0 up type bridge")
    for host in hosts:
        ip("switch", f"link add port{host} type veth peer name eth0 netns {network.name}-{host}")
        ip("switch", f"link set port{host} master bridge0 up")
        ip(host, f"address add {ip_of(host)}/24 dev eth0")
        ip(host, "link set eth0 up")
        ip(host, "link set lo up")


def _start(network, stack, host, role, *arguments):
    place = f"--host={address_of(host)}", "--no-dashboard"
    command = network.on(host, sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, *place)
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | _SETTINGS))
    stack.callback(process.kill)


def _call_as_the_caller():
    function, results, sys.stdout = pickle.load(sys.stdin.buffer), sys.stdout.buffer, sys.stderr
    with Client(address_of(SCHEDULER), timeout=120) as client:
        client.wait_for_workers(len(WORKERS))
        try:
            outcome = function(client)
        except Exception as error:
            outcome = error
    cloudpickle.dump(outcome, results)


if __name__ == "__main__":
    _call_as_the_caller()
