"""Finds loopback ports for programs that cannot be handed an open socket."""

import socket

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """A loopback port that a server can bind with SO_REUSEADDR, as Go and asyncio servers do."""
    with socket.create_server((LOOPBACK, 0)) as listener, socket.create_connection(listener.getsockname()):
        # Closing our end first leaves the port in TIME_WAIT, so for a minute the kernel offers it to nobody else.
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def reserve_port() -> socket.socket:
    """For a server that comes and goes. The port stays ours, and refuses connections while nothing listens."""
    reservation = socket.socket()
    reservation.bind((LOOPBACK, 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation
