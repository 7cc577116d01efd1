"""Small values on their way to the host.

They ride in the submit that computes them, so that fetching one later needs no other.
"""

import weakref
from typing import Final

import wgpu

from hesper_typed.runtime.webgpu.device import Connection

CAPACITY: Final = 1 << 20
READABLE: Final = wgpu.BufferUsage.MAP_READ | wgpu.BufferUsage.COPY_DST


class Letter:
    """`data` is None until the mailbox has been emptied."""

    __slots__ = ("__weakref__", "data", "nbytes")

    def __init__(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.data: bytes | None = None


class Mailbox:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._buffer = connection.device.create_buffer(size=CAPACITY, usage=READABLE)
        self._posted: list[tuple[int, weakref.ref[Letter]]] = []
        self._used = 0

    def make_room(self, nbytes: int) -> None:
        """Comes before encoding the commands that post this much."""
        if self._used + nbytes > self._buffer.size:
            self.deliver()
            if nbytes > self._buffer.size:
                self._buffer = self._connection.device.create_buffer(size=nbytes, usage=READABLE)

    def post(self, encoder: wgpu.GPUCommandEncoder, source: wgpu.GPUBuffer, nbytes: int) -> Letter:
        letter = Letter(nbytes)
        encoder.copy_buffer_to_buffer(source, 0, self._buffer, self._used, nbytes)
        self._posted.append((self._used, weakref.ref(letter)))
        self._used += nbytes
        return letter

    def deliver(self) -> None:
        """Waits for the device, and fills in every letter that someone still holds."""
        self._connection.wait()
        wanted = [(start, letter) for start, held in self._posted if (letter := held())]
        if wanted:
            with self._connection.mapped(self._buffer, self._used) as contents:
                for start, letter in wanted:
                    letter.data = bytes(contents[start : start + letter.nbytes])
        self._posted, self._used = [], 0
