"""Choose the network interface on which gloo listens.

By itself gloo takes the address of the host's name, which on Debian and Ubuntu is a loopback
address that no other host can reach. The right interface is the one that leads to the master. On
the master's own host that may be the loopback again, so there it is the one that leads to another
host.
"""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psutil

_VARIABLE = "GLOO_SOCKET_IFNAME"


@contextmanager
def gloo_interface(store: Any, rank: int, world_size: int) -> Iterator[None]:
    """Set gloo's variable, unless the user has. `store` is that of this attempt."""
    if os.environ.get(_VARIABLE):
        store.set(f"address/{rank}", "127.0.0.1")  # another host may be waiting for the key
        yield
        return
    own = _address_towards(os.environ.get("MASTER_ADDR", "127.0.0.1"))
    store.set(f"address/{rank}", own)
    if _is_loopback(own):
        addresses = (store.get(f"address/{other}").decode() for other in range(world_size))
        own = _address_towards(next((a for a in addresses if not _is_loopback(a)), own))
    os.environ[_VARIABLE] = _interface_with(own)
    try:
        yield
    finally:
        del os.environ[_VARIABLE]


def _address_towards(host: str) -> str:
    """Connecting a UDP socket looks up the route, and sends nothing."""
    failure = OSError(f"{host} has no address")
    for family, kind, _, _, address in socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM):
        try:
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return str(probe.getsockname()[0]).partition("%")[0]
        except OSError as error:
            failure = error
    raise failure


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def _interface_with(address: str) -> str:
    return next(
        name
        for name, entries in psutil.net_if_addrs().items()
        if any(entry.address.partition("%")[0] == address for entry in entries)
    )
