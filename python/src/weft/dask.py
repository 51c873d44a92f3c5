"""A comm back end for Dask, which finds it through its entry point when an address starts with weft://.

The WEFT_ variables give its settings. A message starts with the number of its frames and their
lengths. Its short frames follow in the same weft message, and each long one in a message of its own.
"""

import asyncio
import contextlib
import struct
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from distributed.comm import core, registry
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import CommClosedError, FatalCommClosedError
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.protocol.utils import host_array
from distributed.utils import ensure_ip, ensure_memoryview, get_ip

from weft import _core, aio
from weft._errors import AuthError, Closed, Error

# Any is whatever Dask passes: its messages, serializers and connection arguments have no narrower types.

PREFIX = "weft://"
_HEAD, _FRAME = 0, 1  # tags
_LONG = 8 << 10  # A frame of so many bytes is not worth copying.
_CLOSE_WAIT = 1.0  # After so long, a close goes on delivering in the background.

_workers: dict[asyncio.AbstractEventLoop, aio.Worker] = {}
_workers_lock = threading.Lock()
_tasks: set[asyncio.Task[None]] = set()  # The loop holds only weak references.


def _worker(connection_args: dict[str, Any]) -> aio.Worker:
    """Returns the running loop's worker, and closes those whose loops have closed."""
    loop = asyncio.get_running_loop()
    with _workers_lock:
        for closed in [other for other in _workers if other.is_closed()]:
            old = _workers.pop(closed)
            threading.Thread(target=old._close_without_loop, daemon=True).start()
        if loop not in _workers:
            _workers[loop] = aio.Worker()
        worker = _workers[loop]
    if connection_args.get("require_encryption") and worker.info()["settings"]["WEFT_ENCRYPT"] != "true":
        raise RuntimeError("Dask's configuration requires encryption; for weft://, set WEFT_ENCRYPT=1 and a secret")
    return worker


def _spawn(work: Any) -> asyncio.Task[None]:
    task: asyncio.Task[None] = asyncio.create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


class Comm(core.Comm):
    def __init__(self, endpoint: aio.Endpoint, local: str, peer: str, deserialize: bool) -> None:
        super().__init__(deserialize)
        self._endpoint, self._worker = endpoint, endpoint._worker
        self._local_addr, self._peer_addr = local, peer  # Dask reads these by name.
        self._closed = False
        self._sending: set[asyncio.Future[None]] = set()

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, str]:
        with contextlib.suppress(Closed):
            return {"transport": self._endpoint.transport}
        return {}

    def _send(self, tag: int, data: Any) -> None:
        """Starts a send, and does not wait: Dask's peers may both write before either reads."""
        w = self._worker
        op = w._run(_core.SEND, self._endpoint._handle, tag, data, None, None, _core.NO_WAIT, None)
        if op is not None:
            # A send fails only with its endpoint, which the next read or write reports.
            w._pending[op] = sent = w._loop.create_future()
            self._sending.add(sent)
            sent.add_done_callback(self._sending.discard)
            w._pump_soon()

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        if self._closed:
            raise CommClosedError(f"{self!r} is closed")
        context = {"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options}
        frames = await to_frames(msg, allow_offload=self.allow_offload, serializers=serializers, on_error=on_error, context=context)
        frames = [f if type(f) is bytes else ensure_memoryview(f) for f in frames]
        sizes = [len(f) for f in frames]
        try:
            self._send(_HEAD, b"".join([struct.pack(f"<{1 + len(sizes)}Q", len(sizes), *sizes), *[f for f in frames if len(f) < _LONG]]))
            for frame in frames:
                if len(frame) >= _LONG:
                    self._send(_FRAME, frame)
        except BaseException as error:
            self.abort()
            if isinstance(error, Error):
                raise CommClosedError(f"in {self!r}: {error}") from error
            raise
        return sum(sizes)

    async def _read_frames(self) -> list[memoryview]:
        w, e = self._worker, self._endpoint
        m = await w._do(_core.CLAIM, w._handle, _HEAD, b"", None, (0, e._handle), 0, None)
        head = memoryview(bytearray(m.size))
        await w._do(_core.READ, m._handle, 0, head, None, None, 0, None)
        (count,) = struct.unpack_from("<Q", head)
        frames, at = [], 8 + 8 * count
        sizes = struct.unpack_from(f"<{count}Q", head, 8)
        # Dask joins the shards of an array without a copy if they lie side by side in one buffer.
        rest = host_array(long) if (long := sum([n for n in sizes if n >= _LONG])) else head
        for size in sizes:
            if size < _LONG:
                frames.append(head[at : at + size])
                at += size
            else:
                frames.append(rest[:size])
                rest = rest[size:]
                if await e.recv_into(_FRAME, frames[-1]) != size:
                    raise Error("weft: a frame is shorter than its message says")
        return frames

    async def read(self, deserializers: Any = None) -> Any:
        if self._closed:
            raise CommClosedError(f"{self!r} is closed")
        try:
            frames = await self._read_frames()
        except BaseException as error:  # Part of a message may have been taken, so the comm is of no more use.
            self.abort()
            if isinstance(error, Error | struct.error):
                raise CommClosedError(f"in {self!r}: {error}") from error
            raise
        return await from_frames(frames, deserialize=self.deserialize, deserializers=deserializers, allow_offload=self.allow_offload)

    async def _deliver_and_close(self) -> None:
        try:
            if self._sending:
                await asyncio.wait(self._sending)
            with contextlib.suppress(Error):  # The peer has gone.
                await self._endpoint.close()
        finally:
            self._endpoint.abort()

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await asyncio.wait([_spawn(self._deliver_and_close())], timeout=_CLOSE_WAIT)

    def abort(self) -> None:
        self._closed = True
        self._endpoint.abort()

    def closed(self) -> bool:
        return self._closed or self._endpoint.error is not None

    def __del__(self) -> None:
        if not self._closed:
            with contextlib.suppress(Error):  # This may be a forked child.
                self._endpoint.abort()


class Connector(core.Connector):
    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> Comm:
        try:
            endpoint = await _worker(connection_args).dial(address)
        except AuthError as error:
            raise FatalCommClosedError(str(error)) from error
        except Error as error:
            raise CommClosedError(str(error)) from error
        return Comm(endpoint, PREFIX + endpoint.local_address, PREFIX + address, deserialize)


class Listener(core.BaseListener):
    prefix = PREFIX  # Dask reads it.

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Awaitable[None]],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        self._host, self._port = parse_host_port(address, default_port)
        self._comm_handler, self._connection_args, self._default_host = comm_handler, connection_args, default_host
        self.deserialize, self.allow_offload = deserialize, allow_offload
        self._listener: aio.Listener | None = None

    async def start(self) -> None:
        host = f"[{self._host}]" if ":" in self._host else self._host or "0.0.0.0"
        self._listener = _worker(self._connection_args).listen(f"{host}:{self._port}")
        bound, self._port = parse_host_port(self._listener.address)
        self._host = host if host == "0.0.0.0" else bound  # Go names either wildcard "::", for which Dask would look up an IPv6 address.
        _spawn(self._accept_all(self._listener))

    async def _accept_all(self, listener: aio.Listener) -> None:
        with contextlib.suppress(Closed):
            while True:
                endpoint = await listener.accept()
                _spawn(self._serve(Comm(endpoint, PREFIX + endpoint.local_address, PREFIX + endpoint.address, self.deserialize)))

    async def _serve(self, comm: Comm) -> None:
        if self._listener is None:
            comm.abort()
            return
        comm.allow_offload = self.allow_offload
        try:
            await self.on_connection(comm)
        except CommClosedError:
            return
        await self._comm_handler(comm)

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener:
            listener.close()

    def get_host_port(self) -> tuple[str, int]:
        return self._host, self._port

    @property
    def listen_address(self) -> str:
        return PREFIX + unparse_host_port(self._host, self._port)

    @property
    def contact_address(self) -> str:
        return PREFIX + unparse_host_port(ensure_concrete_host(self._host, default_host=self._default_host), self._port)


class Backend(registry.Backend):
    def get_connector(self) -> Connector:
        return Connector()

    def get_listener(self, loc: str, handle_comm: Any, deserialize: bool, **connection_args: Any) -> Listener:
        return Listener(loc, handle_comm, deserialize, **connection_args)

    def get_address_host(self, loc: str) -> str:
        return parse_host_port(loc)[0]

    def get_address_host_port(self, loc: str) -> tuple[str, int]:
        return parse_host_port(loc)

    def resolve_address(self, loc: str) -> str:
        host, port = parse_host_port(loc)
        return unparse_host_port(ensure_ip(host), port)

    def get_local_address_for(self, loc: str) -> str:
        return unparse_host_port(get_ip(ensure_ip(parse_host_port(loc)[0])), None)
