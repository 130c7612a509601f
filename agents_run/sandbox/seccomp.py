"""The system calls that a sandbox on Linux is refused, as a classic BPF program.

A Unix socket accepts connections even on a read-only mount, and the one of Docker or of an SSH agent leads straight
out. So no socket of that family can be made, except as a connected pair, which asyncio and pipes need.
"""

import errno
import platform
import socket
import struct
from typing import NamedTuple


class _Machine(NamedTuple):
    audit_arch: int
    socket: int
    socketpair: int
    keyrings: tuple[int, ...]


_MACHINES = {
    "x86_64": _Machine(0xC000_003E, 41, 53, (248, 249, 250)),
    "aarch64": _Machine(0xC000_00B7, 198, 199, (217, 218, 219)),
}
_IO_URING_SETUP = 425
"""A ring makes sockets without the system call."""
_X32_CALLS = 0x4000_0000
_AF_NETLINK = 16
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT, _SECOND_ARGUMENT = 0, 4, 16, 24
_ALLOW, _REFUSE = 0x7FFF_0000, 0x0005_0000 | errno.EPERM

Instruction = tuple[int, int, int, int]


def is_supported() -> bool:
    return platform.machine() in _MACHINES


def program(*, unix_sockets: bool) -> bytes:
    machine = _MACHINES[platform.machine()]
    families = [socket.AF_INET, socket.AF_INET6, _AF_NETLINK, *[socket.AF_UNIX] * unix_sockets]
    # One of a pair of datagram sockets could still send to any address.
    pairs = [socket.SOCK_STREAM, socket.SOCK_SEQPACKET, *[socket.SOCK_DGRAM] * unix_sockets]
    steps = [
        *(_do(_LOAD, _ARCH), (_IF_EQUAL, 1, 0, machine.audit_arch), _do(_RETURN, _REFUSE)),
        *(_do(_LOAD, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _do(_RETURN, _REFUSE)),
        *(step for call in (_IO_URING_SETUP, *machine.keyrings) for step in _when(call, _do(_RETURN, _REFUSE))),
        *_when(machine.socket, _do(_LOAD, _FIRST_ARGUMENT), *_only(families)),
        *_when(machine.socketpair, _do(_LOAD, _SECOND_ARGUMENT), _do(_AND, 0xF), *_only(pairs)),
        _do(_RETURN, _ALLOW),
    ]
    return b"".join(struct.pack("=HBBI", *step) for step in steps)


def _do(operation: int, value: int) -> Instruction:
    return operation, 0, 0, value


def _when(value: int, *then: Instruction) -> list[Instruction]:
    return [(_IF_EQUAL, 0, len(then), value), *then]


def _only(values: "list[int] | list[socket.SocketKind]") -> list[Instruction]:
    return [*(step for value in values for step in _when(value, _do(_RETURN, _ALLOW))), _do(_RETURN, _REFUSE)]
