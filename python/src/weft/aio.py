"""Weft under asyncio. The names are those of package weft, and whatever can wait is awaited.

A worker belongs to the event loop in which it was made. Cancelling a task cancels its operation.
"""

import asyncio
import contextlib
import os
import sys
import time
import types
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Self, Unpack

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
from weft._core import CALL, CLAIM, READ_BYTES, RECV, SEND, SYNC, THEN_READ, Op
from weft._data import Data, Received, SpanList, pack
from weft._errors import Closed, Error

__all__ = ["Endpoint", "Listener", "Message", "Remote", "Worker"]

# Below, Any is an operation's value, whose type depends on its verb.


class Message(MessageBase):
    """A message, call or answer whose data has not been read. It can be read once."""

    __slots__ = ()
    _worker: "Worker"

    @property
    def sender(self) -> "Endpoint":
        """The endpoint that it came from."""
        return self._worker._endpoint(self._sender)

    async def read(self, *, timeout: float | None = None) -> bytes:
        """Returns the data."""
        r = self._worker._run(READ_BYTES, self._handle, self.size, b"", None, None, 0, timeout)
        data: bytes = await self._worker._wait(r) if type(r) is Op else r
        return data

    async def read_into(self, buffer: Data, *, timeout: float | None = None) -> int:
        """Stores the data, and returns its length. Longer data fills the buffer and raises Truncated."""
        size: int = await self._worker._do(_core.READ, self._handle, 0, buffer, None, None, 0, timeout)
        return size

    async def reply(self, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> None:
        """Answers a call. Only Endpoint.call_message sees the header."""
        await self._worker._do(_core.REPLY, self._handle, 0, data, header, None, 0, timeout)
        self._answered = True


class Remote(RemoteBase):
    """A peer's region, from Endpoint.open. Offsets are in bytes."""

    def __init__(self, worker: "Worker", opened: tuple[int, int]) -> None:
        super().__init__(opened)
        self._do = worker._do

    async def put(self, offset: int, data: Data, *, sync: bool = False, timeout: float | None = None) -> None:
        """Copies data there. It is visible after Endpoint.flush, or with sync at once."""
        await self._do(_core.PUT, self._handle, offset, data, None, None, SYNC if sync else 0, timeout)

    async def get(self, offset: int, buffer: Data, *, timeout: float | None = None) -> None:
        """Fills the buffer from there."""
        await self._do(_core.GET, self._handle, offset, buffer, None, None, 0, timeout)

    async def put_spans(
        self, spans: SpanList, data: Data, *, notice: tuple[int, bytes] | None = None, timeout: float | None = None
    ) -> None:
        """Copies data to those spans. Then, unless any of it failed, the owner's handler gets the notice: an id and a header."""
        id, header = notice or (0, None)
        await self._do(_core.PUT_SPANS, self._handle, id, data, header, pack(spans), 0, timeout)

    async def get_spans(
        self, spans: SpanList, buffer: Data, *, notice: tuple[int, bytes] | None = None, timeout: float | None = None
    ) -> None:
        """Fills the buffer from those spans, and then sends the notice."""
        id, header = notice or (0, None)
        await self._do(_core.GET_SPANS, self._handle, id, buffer, header, pack(spans), 0, timeout)

    async def _atomic(self, offset: int, arguments: tuple[int, ...], timeout: float | None) -> int:
        old: int = await self._do(_core.ATOMIC, self._handle, offset, b"", None, arguments, 0, timeout)
        return old

    async def fetch(self, offset: int, op: AtomicOp, value: int, *, width: int = 8, timeout: float | None = None) -> int:
        """Applies op atomically to an aligned word, and returns what it held, unsigned."""
        return await self._atomic(offset, atomic_arguments(op, width, value, 0), timeout)

    async def load(self, offset: int, *, width: int = 8, timeout: float | None = None) -> int:
        """Reads a word atomically."""
        return await self._atomic(offset, atomic_arguments(LOAD, width, 0, 0), timeout)

    async def compare_and_swap(self, offset: int, expected: int, value: int, *, width: int = 8, timeout: float | None = None) -> int:
        """Stores value if the word is as expected, and returns what it held."""
        return await self._atomic(offset, atomic_arguments(COMPARE_SWAP, width, value, expected), timeout)


class Endpoint(EndpointBase):
    """A connection to one other worker, from Worker.dial, Worker.peer or Listener.accept."""

    def __init__(self, worker: "Worker", handle: int) -> None:
        self._worker, self._handle = worker, handle

    async def send(self, tag: int, data: Data, /, *, sync: bool = False, timeout: float | None = None) -> None:
        """Sends a message. Above 4 KiB it may wait for the peer's receive, and with sync it always does."""
        r = self._worker._run(SEND, self._handle, tag, data, None, None, SYNC if sync else 0, timeout)
        if r is not None:
            await self._worker._wait(r)

    async def recv_into(self, tag: int, buffer: Data, /, *, timeout: float | None = None) -> int:
        """Receives the next message with this tag, and returns its length. A longer one fills the buffer and raises Truncated."""
        r = self._worker._run(RECV, self._handle, tag, buffer, None, None, 0, timeout)
        size: int = await self._worker._wait(r) if type(r) is Op else r
        return size

    async def recv(self, tag: int, *, timeout: float | None = None) -> bytes:
        """Returns the next message with this tag, whatever its length."""
        w, start = self._worker, 0 if timeout is None else time.monotonic()
        r = w._run(CLAIM, w._handle, tag, b"", None, (0, self._handle), THEN_READ, timeout)
        return r if type(r) is bytes else await w._wait_and_read(r, start, timeout)

    async def send_active(self, id: int, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> None:
        """Sends a message to the peer's handler for id. The header is at most 4 KiB."""
        await self._worker._do(_core.ACTIVE, self._handle, id, data, header, None, 0, timeout)

    async def call(self, id: int, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> bytes:
        """Runs the peer's handler for id, at most once, and returns its answer."""
        w, start = self._worker, 0 if timeout is None else time.monotonic()
        r = w._run(CALL, self._handle, id, data, header, None, THEN_READ, timeout)
        return r if type(r) is bytes else await w._wait_and_read(r, start, timeout)

    async def call_message(self, id: int, data: Data = b"", *, header: bytes | None = None, timeout: float | None = None) -> Message:
        """Is call with an answer that comes unread, so that it can be read into a tensor."""
        answer: Message = await self._worker._do(CALL, self._handle, id, data, header, None, 0, timeout)
        return answer

    async def open(self, key: bytes, *, timeout: float | None = None) -> Remote:
        """Opens the peer's region that has this key."""
        return Remote(self._worker, await self._worker._do(_core.OPEN, self._handle, 0, b"", key, None, 0, timeout))

    async def flush(self, *, timeout: float | None = None) -> None:
        """Waits until earlier puts and atomics have taken effect, and earlier sends have arrived."""
        await self._worker._do(_core.FLUSH, self._handle, 0, b"", None, None, 0, timeout)

    async def wait_closed(self, *, timeout: float | None = None) -> None:
        """Waits until either side has closed the endpoint. If the peer is lost instead, it raises PeerLost."""
        with contextlib.suppress(Closed):
            await self._worker._do(_core.WATCH, self._handle, 0, b"", None, None, 0, timeout)

    async def close(self) -> None:
        """Delivers what has been sent, which takes at most five seconds, and drops what has not been received."""
        await asyncio.shield(self._worker._loop.run_in_executor(None, close_once, _core.endpoint_close, self._handle))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()


class Listener(ListenerBase):
    """Gives the endpoints that peers dial. They are served whether or not they are accepted."""

    def __init__(self, worker: "Worker", handle: int) -> None:
        super().__init__(handle)
        self._worker = worker

    async def accept(self, *, timeout: float | None = None) -> Endpoint:
        """Returns the next endpoint."""
        return self._worker._endpoint(await self._worker._do(_core.ACCEPT, self._handle, 0, b"", None, None, 0, timeout))


def _cancel_again(task: asyncio.Task[Any]) -> None:
    """Repeats a cancellation that came too late for an operation, unless it has been taken back, as asyncio.timeout does."""
    if task.cancelling() and not task.done():
        task.uncancel()
        task.cancel()


class Worker(WorkerBase[Endpoint]):
    """Owns endpoints, one tag space, handlers and regions. Make it inside the event loop that will use it.

    The keywords are the settings of docs/settings.md, with times in seconds.
    """

    def __init__(self, **config: Unpack[Config]) -> None:
        self._loop = asyncio.get_running_loop()
        super().__init__(Endpoint, Message, asyncio.current_task, **config)
        self._tasks: set[asyncio.Task[None]] = set()  # of handlers
        self._pump_due = False
        self._closing: asyncio.Future[None] | None = None
        # The loop watches a copy, which stays valid whichever thread closes the worker, and whenever.
        self._door = os.dup(self._fd())
        self._loop.add_reader(self._door, self._on_readable)
        self._pump_soon()

    async def _do(
        self,
        verb: int,
        handle: int,
        number: int,
        data: Data,
        header: bytes | None,
        extra: tuple[int, ...] | bytes | None,
        flags: int,
        timeout: float | None,
    ) -> Any:
        r = self._run(verb, handle, number, data, header, extra, flags, timeout)
        return await self._wait(r) if type(r) is Op else r

    async def _wait(self, op: Op) -> Any:
        """Returns only once weft has let go of the operation's buffer, even if the task is cancelled."""
        if asyncio.get_running_loop() is not self._loop:
            op.cancel()
            raise RuntimeError("weft: the worker belongs to another event loop")
        self._pump_soon()
        try:
            self._pending[op] = future = self._loop.create_future()
            await future
        except asyncio.CancelledError:
            op.cancel()
            while op in self._pending:
                self._pump_soon()
                self._pending[op] = future = self._loop.create_future()
                with contextlib.suppress(asyncio.CancelledError):
                    await future
            # An operation that finished first gives its value, so that no message is lost. The next await is cancelled instead.
            with contextlib.suppress(Exception):
                value = op.result()
                if task := asyncio.current_task():
                    self._loop.call_soon(_cancel_again, task)
                return value
            raise
        return op.result()

    async def _wait_and_read(self, op: Op, start: float, timeout: float | None) -> bytes:
        """Ends an operation with THEN_READ, which has stopped in either of its steps."""
        m = await self._wait(op)
        if type(m) is bytes:
            return m
        r = self._run(READ_BYTES, m._handle, m.size, b"", None, None, 0, None if timeout is None else time_since(start, timeout))
        data: bytes = await self._wait(r) if type(r) is Op else r
        return data

    def _pump_soon(self) -> None:
        if not self._pump_due:
            self._pump_due = True
            self._loop.call_soon(self._pump)

    def _on_readable(self) -> None:
        if not self._pump_due:
            self._pump()

    def _pump(self) -> None:
        """Takes from the queue until a task has something to do, the loop is due a turn, or the loop can sleep."""
        self._pump_due = True
        again = True
        try:
            while events := self._take():
                woke = False
                for event in events:
                    woke |= self._settle(event[1]) if type(event) is tuple else self._dispatch(event)
                if woke:
                    return
            again = events is None or not self._arm()
        except Error as error:
            again = False
            self._stop_watching()
            if not isinstance(error, Closed):
                raise
        finally:
            if again:
                self._loop.call_soon(self._pump)
            self._pump_due = again

    def _settle(self, future: asyncio.Future[None] | None) -> bool:
        if future is None or future.done():
            return False
        future.set_result(None)
        return True

    def _dispatch(self, m: MessageBase) -> bool:
        """Starts a message's handler, and reports whether that has left the loop something to do."""
        handler = self._handlers.get(m.tag)
        if handler is None:
            self._routed.setdefault(m.tag, []).append(m)
            return False
        try:
            result = handler(m)
        except Exception as error:
            self._failed(m, error)
            return False
        if type(result) is not types.CoroutineType and not isinstance(result, Awaitable):
            self._answer(m, result)
            return not m.is_call or m._kept  # It has probably woken a task.
        if sys.version_info >= (3, 12):
            task = asyncio.Task(self._finish(m, result), loop=self._loop, eager_start=True)
        else:
            task = self._loop.create_task(self._finish(m, result))
        if task.done():
            return not m.is_call or m._kept
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return True

    async def _finish(self, m: MessageBase, handler: Awaitable[Data | None]) -> None:
        try:
            result = await handler
        except Exception as error:
            self._failed(m, error)
        except BaseException:
            m.close()
            raise
        else:
            self._answer(m, result)
            self._pump_soon()  # It sends what has been batched.

    def listen(self, address: str) -> Listener:
        """Listens at host:port. Beyond loopback that needs a secret, or insecure=True."""
        return Listener(self, self._listen(address))

    async def dial(self, address: str, *, secret: str | bytes | None = None, timeout: float | None = None) -> Endpoint:
        """Connects to host:port or to a dial string. A secret takes the place of the worker's for this dial."""
        return self._endpoint(await self._do(_core.DIAL, self._handle, 0, *dial_arguments(address, secret), 0, timeout))

    async def peer(self, address: str, *, timeout: float | None = None) -> Endpoint:
        """Returns the worker's live endpoint to an address, and dials only if there is none. Ask before each use."""
        return self._endpoint(await self._do(_core.PEER, self._handle, 0, *dial_arguments(address, None), 0, timeout))

    async def recv_into(
        self, tag: int, buffer: Data, *, ignore: int = 0, sender: Endpoint | None = None, timeout: float | None = None
    ) -> Received[Endpoint]:
        """Receives the next message from any endpoint, or from one, whose tag agrees in all bits but those to ignore."""
        tag, size, handle = await self._do(_core.RECV_MATCH, self._handle, tag, buffer, None, self._match(ignore, sender), 0, timeout)
        return Received(size, tag, self._endpoint(handle))

    async def claim(self, tag: int, *, ignore: int = 0, sender: Endpoint | None = None, timeout: float | None = None) -> Message:
        """Is recv_into for a message that comes unread, to learn its size first."""
        m: Message = await self._do(CLAIM, self._handle, tag, b"", None, self._match(ignore, sender), 0, timeout)
        return m

    def handle(self, id: int, handler: Callable[[Message], Coroutine[Any, Any, Data | None] | Data | None] | None) -> None:
        """Has handler called for each active message, notice and call with this id. With None they wait again.

        What it returns is a call's answer, and an exception fails the call. Handlers start in order, and each
        that is a coroutine runs as a task of its own.
        """
        for m in self._set_handler(id, handler):
            self._loop.call_soon(self._dispatch, m)
        self._pump_soon()

    def _stop_watching(self) -> None:
        if self._door >= 0:
            self._loop.remove_reader(self._door)
            os.close(self._door)
            self._door = -1

    def _close_without_loop(self) -> None:
        """Closes a worker whose event loop has been closed."""
        with contextlib.suppress(Error):
            self._close()
        self._stop_watching()
        self._abandon()

    def _closed(self, closing: asyncio.Future[None]) -> None:
        self._stop_watching()
        for _, future in self._abandon():
            self._settle(future)
        for task in self._tasks:
            task.cancel()

    async def shutdown(self, *, timeout: float | None = None) -> None:
        """Stops listening, waits until the calls that have arrived are answered, and closes. Later calls raise NotRun."""
        try:
            await self._loop.run_in_executor(None, self._shutdown, timeout)
        finally:
            await self.close()

    async def close(self) -> None:
        """Closes the endpoints, and then the listeners and regions. It cancels the handlers that still run."""
        if self._closing is None:
            self._closing = self._loop.run_in_executor(None, self._close)
            self._closing.add_done_callback(self._closed)
        await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
