"""The classes whose methods block. Any thread may use any of them."""

import contextlib
import threading
import time
from collections.abc import Callable
from typing import Self, Unpack

from weft import _core
from weft._common import (
    COMPARE_SWAP,
    LOAD,
    AtomicOp,
    Config,
    EndpointBase,
    ListenerBase,
    MessageBase,
    RemoteBase,
    WorkerBase,
    atomic_arguments,
    close_once,
    dial_arguments,
    time_since,
)
from weft._core import CALL, CLAIM, GET, PUT, READ_BYTES, SYNC, THEN_READ
from weft._data import Data, Received, SpanList, pack
from weft._errors import Closed


class Message(MessageBase):
    """A message, call or answer whose data has not been read. It can be read once."""

    __slots__ = ()
    _worker: "Worker"

    @property
    def sender(self) -> "Endpoint":
        """The endpoint that it came from."""
        return self._worker._endpoint(self._sender)

    def read(self, *, timeout: float | None = None) -> bytes:
        """Returns the data."""
        data: bytes = self._worker._run(READ_BYTES, self._handle, self.size, b"", None, None, 0, timeout)
        return data

    def read_into(self, buffer: Data, *, timeout: float | None = None) -> int:
        """Stores the data, and returns its length. Longer data fills the buffer and raises Truncated."""
        size: int = self._worker._run(_core.READ, self._handle, 0, buffer, None, None, 0, timeout)
        return size

    def reply(self, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> None:
        """Answers a call. Only Endpoint.call_message sees the header."""
        self._worker._run(_core.REPLY, self._handle, 0, data, header, None, 0, timeout)
        self._answered = True


class Remote(RemoteBase):
    """A peer's region, from Endpoint.open. Offsets are in bytes."""

    def __init__(self, worker: "Worker", opened: tuple[int, int]) -> None:
        super().__init__(opened)
        self._run = worker._run

    def put(self, offset: int, data: Data, *, sync: bool = False, timeout: float | None = None) -> None:
        """Copies data there. It is visible after Endpoint.flush, or with sync at once."""
        self._run(PUT, self._handle, offset, data, None, None, SYNC if sync else 0, timeout)

    def get(self, offset: int, buffer: Data, *, timeout: float | None = None) -> None:
        """Fills the buffer from there."""
        self._run(GET, self._handle, offset, buffer, None, None, 0, timeout)

    def put_spans(self, spans: SpanList, data: Data, *, notice: tuple[int, bytes] | None = None, timeout: float | None = None) -> None:
        """Copies data to those spans. Then, unless any of it failed, the owner's handler gets the notice: an id and a header."""
        id, header = notice or (0, None)
        self._run(_core.PUT_SPANS, self._handle, id, data, header, pack(spans), 0, timeout)

    def get_spans(self, spans: SpanList, buffer: Data, *, notice: tuple[int, bytes] | None = None, timeout: float | None = None) -> None:
        """Fills the buffer from those spans, and then sends the notice."""
        id, header = notice or (0, None)
        self._run(_core.GET_SPANS, self._handle, id, buffer, header, pack(spans), 0, timeout)

    def _atomic(self, offset: int, arguments: tuple[int, ...], timeout: float | None) -> int:
        old: int = self._run(_core.ATOMIC, self._handle, offset, b"", None, arguments, 0, timeout)
        return old

    def fetch(self, offset: int, op: AtomicOp, value: int, *, width: int = 8, timeout: float | None = None) -> int:
        """Applies op atomically to an aligned word, and returns what it held, unsigned."""
        return self._atomic(offset, atomic_arguments(op, width, value, 0), timeout)

    def load(self, offset: int, *, width: int = 8, timeout: float | None = None) -> int:
        """Reads a word atomically."""
        return self._atomic(offset, atomic_arguments(LOAD, width, 0, 0), timeout)

    def compare_and_swap(self, offset: int, expected: int, value: int, *, width: int = 8, timeout: float | None = None) -> int:
        """Stores value if the word is as expected, and returns what it held."""
        return self._atomic(offset, atomic_arguments(COMPARE_SWAP, width, value, expected), timeout)


class Endpoint(_core.Endpoint, EndpointBase):
    """A connection to one other worker, from Worker.dial, Worker.peer or Listener.accept."""

    _worker: "Worker"

    def recv(self, tag: int, *, timeout: float | None = None) -> bytes:
        """Returns the next message with this tag, whatever its length."""
        w = self._worker
        return w._read(CLAIM, w._handle, tag, b"", None, (0, self._handle), timeout)

    def send_active(self, id: int, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> None:
        """Sends a message to the peer's handler for id. The header is at most 4 KiB."""
        self._worker._run(_core.ACTIVE, self._handle, id, data, header, None, 0, timeout)

    def call(self, id: int, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> bytes:
        """Runs the peer's handler for id, at most once, and returns its answer."""
        return self._worker._read(CALL, self._handle, id, data, header, None, timeout)

    def call_message(self, id: int, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> Message:
        """Is call with an answer that comes unread, so that it can be read into a tensor."""
        answer: Message = self._worker._run(CALL, self._handle, id, data, header, None, 0, timeout)
        return answer

    def open(self, key: bytes, *, timeout: float | None = None) -> Remote:
        """Opens the peer's region that has this key."""
        return Remote(self._worker, self._worker._run(_core.OPEN, self._handle, 0, b"", key, None, 0, timeout))

    def flush(self, *, timeout: float | None = None) -> None:
        """Waits until earlier puts and atomics have taken effect, and earlier sends have arrived."""
        self._worker._run(_core.FLUSH, self._handle, 0, b"", None, None, 0, timeout)

    def wait_closed(self, *, timeout: float | None = None) -> None:
        """Waits until either side has closed the endpoint. If the peer is lost instead, it raises PeerLost."""
        with contextlib.suppress(Closed):
            self._worker._run(_core.WATCH, self._handle, 0, b"", None, None, 0, timeout)

    def close(self) -> None:
        """Delivers what has been sent, which takes at most five seconds, and drops what has not been received."""
        close_once(_core.endpoint_close, self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Listener(ListenerBase):
    """Gives the endpoints that peers dial. They are served whether or not they are accepted."""

    def __init__(self, worker: "Worker", handle: int) -> None:
        super().__init__(handle)
        self._worker = worker

    def accept(self, *, timeout: float | None = None) -> Endpoint:
        """Returns the next endpoint."""
        return self._worker._endpoint(self._worker._run(_core.ACCEPT, self._handle, 0, b"", None, None, 0, timeout))


class Worker(WorkerBase[Endpoint]):
    """Owns endpoints, one tag space, handlers and regions. It lives until it is closed, or the interpreter exits.

    The keywords are the settings of docs/settings.md, with times in seconds.
    """

    def __init__(self, **config: Unpack[Config]) -> None:
        super().__init__(Endpoint, Message, None, **config)
        self._starting = threading.Lock()
        self._server: threading.Thread | None = None

    def _read(
        self, verb: int, handle: int, number: int, data: Data, header: bytes | None, extra: tuple[int, int] | None, timeout: float | None
    ) -> bytes:
        """Runs an operation that gives a message, and reads that."""
        start = 0 if timeout is None else time.monotonic()
        m = self._run(verb, handle, number, data, header, extra, THEN_READ, timeout)
        if type(m) is bytes:
            return m
        result: bytes = self._run(
            READ_BYTES, m._handle, m.size, b"", None, None, 0, None if timeout is None else time_since(start, timeout)
        )
        return result

    def listen(self, address: str) -> Listener:
        """Listens at host:port. Beyond loopback that needs a secret, or insecure=True."""
        return Listener(self, self._listen(address))

    def dial(self, address: str, *, secret: str | bytes | None = None, timeout: float | None = None) -> Endpoint:
        """Connects to host:port or to a dial string. A secret takes the place of the worker's for this dial."""
        return self._endpoint(self._run(_core.DIAL, self._handle, 0, *dial_arguments(address, secret), 0, timeout))

    def peer(self, address: str, *, timeout: float | None = None) -> Endpoint:
        """Returns the worker's live endpoint to an address, and dials only if there is none. Ask before each use."""
        return self._endpoint(self._run(_core.PEER, self._handle, 0, *dial_arguments(address, None), 0, timeout))

    def recv_into(
        self, tag: int, buffer: Data, *, ignore: int = 0, sender: Endpoint | None = None, timeout: float | None = None
    ) -> Received[Endpoint]:
        """Receives the next message from any endpoint, or from one, whose tag agrees in all bits but those to ignore."""
        tag, size, handle = self._run(_core.RECV_MATCH, self._handle, tag, buffer, None, self._match(ignore, sender), 0, timeout)
        return Received(size, tag, self._endpoint(handle))

    def claim(self, tag: int, *, ignore: int = 0, sender: Endpoint | None = None, timeout: float | None = None) -> Message:
        """Is recv_into for a message that comes unread, to learn its size first."""
        m: Message = self._run(CLAIM, self._handle, tag, b"", None, self._match(ignore, sender), 0, timeout)
        return m

    def handle(self, id: int, handler: Callable[[Message], Data | None] | None) -> None:
        """Has handler called for each active message, notice and call with this id. With None they wait again.

        What it returns is a call's answer, and an exception fails the call. Handlers run one at a time, in
        order, on a thread of the worker's. For slow work, pass Message.keep() to another thread.
        """
        waiting = self._set_handler(id, handler)
        with self._starting:
            if self._server is None:
                self._server = threading.Thread(target=self._serve, name="weft handlers", daemon=True)
                self._server.start()
        for m in waiting:
            self._dispatch(m)

    def _serve(self) -> None:
        try:
            while True:
                for event in self._take() or ():
                    if type(event) is not tuple:  # The others are answers that have left.
                        self._dispatch(event)
                event = None
        except Closed:
            self._abandon()  # Only this thread may, since it could have taken some of them already.

    def _dispatch(self, m: MessageBase) -> None:
        handler = self._handlers.get(m.tag)
        if handler is None:
            self._routed.setdefault(m.tag, []).append(m)
            return
        try:
            result = handler(m)
        except BaseException as error:  # Even SystemExit must not end the thread that serves the others.
            self._failed(m, error)
        else:
            self._answer(m, result)

    def shutdown(self, *, timeout: float | None = None) -> None:
        """Stops listening, waits until the calls that have arrived are answered, and closes. Later calls raise NotRun."""
        failures: list[Exception] = []

        def wait() -> None:
            try:
                self._shutdown(timeout)
            except Exception as error:
                failures.append(error)

        # This thread only joins, so that it sees Ctrl-C.
        waiter = threading.Thread(target=wait, name="weft shutdown", daemon=True)
        try:
            waiter.start()
            waiter.join()
        finally:
            self.close()
        if failures:
            raise failures[0]

    def close(self) -> None:
        """Closes the endpoints, and then the listeners and regions. It does not wait for handlers."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
