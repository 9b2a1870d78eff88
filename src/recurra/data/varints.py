"""The integers of Thrift and Protocol Buffers: seven bits a byte, the lowest first."""

from typing import IO


def read_varint(stream: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
