"""A client that reports a server's messages in the order in which they were sent.

libpq cannot: it passes a notice on as soon as it has arrived, which may be before it hands out the
row that precedes it.
"""

import socket
import struct

PROTOCOL_VERSION = 3 << 16
KINDS = {b"D": "row", b"C": "done", b"N": "notice", b"E": "error"}


def columns_of(body):
    """The values of a DataRow message, as text."""
    values, offset = [], 2
    while offset < len(body):
        (length,) = struct.unpack_from("!i", body, offset)
        offset += 4
        values.append(None if length < 0 else body[offset : offset + length].decode())
        offset += max(length, 0)
    return values


def fields_of(body):
    """The fields of an error or notice by their letters: C is the SQLSTATE, M the message."""
    return {field[0]: field[1:] for field in body.decode().split("\0") if field}


def describe(message):
    kind, body = message
    if kind == "row":
        return f"row {columns_of(body)}"[:300]
    if kind == "done":
        return body.decode().rstrip("\0")
    fields = fields_of(body)
    return f"{kind} {fields['C']}: {fields['M']} {fields.get('W', '')}"[:300]


def error_in(messages):
    """The SQLSTATE of the first error, or None."""
    return next((fields_of(body)["C"] for kind, body in messages if kind == "error"), None)


class Wire:
    """A connection to a cluster. The settings become its defaults, which RESET goes back to."""

    def __init__(self, cluster, settings):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(f"{cluster.socket}/.s.PGSQL.{cluster.port}")
        self._input = self._socket.makefile("rb")
        options = {"user": "postgres", "database": "postgres", **settings}
        pairs = "".join(f"{name}\0{value}\0" for name, value in options.items())
        greeting = self._exchange(b"", struct.pack("!i", PROTOCOL_VERSION) + pairs.encode())
        assert not greeting, greeting

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._input.close()
        self._socket.close()

    def send(self, *statements):
        """Runs statements until one fails. Returns (kind, body) for each message in KINDS."""
        return self._exchange(b"Q", ";".join(statements).encode())

    def _exchange(self, code, request):
        self._socket.sendall(code + struct.pack("!i", len(request) + 5) + request + b"\0")
        messages = []
        while header := self._input.read(5):
            code, length = struct.unpack("!ci", header)
            body = self._input.read(length - 4)
            if code == b"Z":
                return messages
            if code in KINDS:
                messages.append((KINDS[code], body))
        last = [describe(message) for message in messages[-3:]]
        raise ConnectionError(f"the server closed the connection after {last}")
