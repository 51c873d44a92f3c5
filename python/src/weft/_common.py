"""What the blocking classes and those for asyncio share: all that never waits."""

import atexit
import contextlib
import json
import logging
import operator
import os
import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any, Generic, Literal, Self, TypeAlias, TypedDict, TypeVar, Unpack

from weft import _core
from weft._data import Data, SpanList, Spans, Stats, pack
from weft._errors import CallError, Closed, Error

log = logging.getLogger("weft")

AtomicOp: TypeAlias = Literal["add", "and", "or", "xor", "swap"]
_ATOMIC_OPS = {"add": 0, "and": 1, "or": 2, "xor": 3, "swap": 4}
LOAD, COMPARE_SWAP = 5, 6
_ATOMIC_CODES: dict[str | int, int] = dict([*_ATOMIC_OPS.items(), (LOAD, LOAD), (COMPARE_SWAP, COMPARE_SWAP)])
_LIMITS = {width: 1 << 8 * width for width in (1, 2, 4, 8)}


class Config(TypedDict, total=False):
    """A worker's settings. One that is left out is read from its WEFT_ variable. See docs/settings.md."""

    transports: str | Iterable[str]
    interfaces: str | Iterable[str]
    socket_dir: str | os.PathLike[str]
    secret: str | bytes
    accept_secrets: Iterable[str | bytes]
    peer_timeout: float
    spin: float
    max_buffered: int
    shards: int
    lanes: int
    insecure: bool
    encrypt: bool
    reconnect: bool


def _joined(names: str | Iterable[str]) -> str:
    return names if isinstance(names, str) else ",".join(names)


def _encoded(secret: str | bytes) -> bytes:
    return secret.encode() if isinstance(secret, str) else bytes(memoryview(secret))


def _nanoseconds(seconds: float | None) -> int:
    """An explicit zero is the shortest time, and not the default."""
    return 0 if seconds is None else int(max(-1, min(seconds, 4e9)) * 1e9) or 1


def _arguments(config: Config) -> tuple[object, ...]:
    if unknown := config.keys() - Config.__annotations__.keys():
        raise TypeError(f"weft: {min(unknown)!r} is not a setting; want any of {', '.join(Config.__annotations__)}")
    others = config.get("accept_secrets") or ()
    return (
        _joined(config.get("transports") or ""),
        _joined(config.get("interfaces") or ""),
        os.fspath(config.get("socket_dir") or ""),
        _encoded(config.get("secret") or b""),
        tuple(map(_encoded, [others] if isinstance(others, str | bytes) else others)),
        _nanoseconds(config.get("peer_timeout")),
        -1 if config.get("spin") == 0 else _nanoseconds(config.get("spin")),
        *(config.get(name) or 0 for name in ("max_buffered", "shards", "lanes", "insecure", "encrypt", "reconnect")),
    )


def close_once(close: Callable[[int], None], handle: int) -> None:
    """Closes an object. As with files, doing so again is no error."""
    with contextlib.suppress(Closed):
        close(handle)


def dial_arguments(address: str, secret: str | bytes | None) -> tuple[bytes, bytes, tuple[int]]:
    if not isinstance(address, str):
        raise TypeError(f'weft: want an address such as "host:port", and not {address!r}')
    if "\0" in address:
        raise ValueError(f"weft: the address {address!r} has a null character")
    return b"" if secret is None else _encoded(secret), address.encode(), (secret is not None,)


def _operand(value: int, limit: int) -> int:
    """A negative operand is taken in two's complement."""
    value = operator.index(value)
    if not -limit <= 2 * value < 2 * limit:
        raise ValueError(f"weft: an operand does not fit in {limit.bit_length() // 8} bytes")
    return value % limit


def atomic_arguments(op: str | int, width: int, value: int, expected: int) -> tuple[int, int, int, int]:
    code, limit = _ATOMIC_CODES.get(op), _LIMITS.get(width)
    if code is None:
        raise ValueError(f"weft: {op!r} is not an atomic operation; want one of {', '.join(_ATOMIC_OPS)}")
    if limit is None:
        raise ValueError(f"weft: an atomic works on 1, 2, 4 or 8 bytes, and not on {width!r}")
    if type(value) is int and type(expected) is int and 0 <= value | expected < limit:
        return width, code, value, expected
    return width, code, _operand(value, limit), _operand(expected, limit)


def time_since(start: float, timeout: float) -> float:
    """Returns what is left of a timeout for an operation's second step. That gets a moment at least, since it has the message."""
    return max(timeout - (time.monotonic() - start), 0.1)


class Region(_core.Region):
    """Memory that peers may reach, from Worker.alloc, Worker.register or Region.lease.

    It has the buffer protocol, unless it is a lease or on a GPU. It stays open until it or its
    worker is closed, and its memory lasts for as long as a view of it does.
    """

    key: bytes
    """What a peer passes to Endpoint.open. It is unguessable; hand it over by any means."""
    address: int
    """Where the memory lies, on the device for CUDA memory. It is zero for a lease."""

    def __init__(self, owner: set["Region"], described: "_core._Described", parent: "Region | None" = None) -> None:
        self._handle, self.address, self._size, self.key, self._memory = described
        self._backing: _core.Memory | None = parent._backing if parent is not None else self._memory
        self._owner = owner
        self._leases: set[Region] = set()
        owner.add(self)

    def __len__(self) -> int:
        return self._size

    def spans(self, spans: SpanList) -> Spans:
        """Returns those parts, end to end, as data for any operation. It can be used many times."""
        return Spans(self._handle, pack(spans), self._backing)

    def lease(self, spans: SpanList, access: int) -> "Region":
        """Exposes those parts, end to end, under a key and rights of their own. It is cheap enough to make for each request."""
        return Region(self._leases, _core.lease(self._handle, pack(spans), access), self)

    def close(self) -> None:
        """Revokes the region and its leases."""
        close_once(_core.region_close, self._handle)
        for lease in list(self._leases):
            lease.close()
        self._memory = self._backing = None
        self._owner.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class ListenerBase:
    address: str
    """The host:port that it is bound to."""
    dial_string: str
    """The worker's identity, and every address at which it may be reached."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self.address = _core.listener_address(handle)
        self.dial_string = _core.listener_dial_string(handle)

    def close(self) -> None:
        """Stops listening. Accepted endpoints live on."""
        close_once(_core.listener_close, self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class EndpointBase:
    _handle: int

    @property
    def transport(self) -> str:
        """One of "shm", "tcp", "rc" and "mlx5"."""
        return _core.endpoint_transport(self._handle)

    @property
    def address(self) -> str:
        """The peer's host:port on the TCP connection that made the endpoint."""
        return _core.endpoint_address(self._handle)

    @property
    def local_address(self) -> str:
        """This side's host:port on that connection."""
        return _core.endpoint_local_address(self._handle)

    @property
    def error(self) -> Error | None:
        """Why the endpoint has ended, or None while it lives."""
        try:
            _core.endpoint_check(self._handle)
        except Error as error:
            return error.with_traceback(None)
        return None

    def stats(self) -> Stats:
        """Returns the endpoint's share of the worker's figures."""
        stats: Stats = json.loads(_core.endpoint_stats(self._handle))
        return stats

    def fence(self) -> None:
        """Makes earlier puts and atomics take effect before later puts, atomics and messages."""
        _core.fence(self._handle)

    def abort(self) -> None:
        """Ends the endpoint at once. The peer gets PeerLost."""
        close_once(_core.endpoint_abort, self._handle)


class RemoteBase:
    def __init__(self, opened: tuple[int, int]) -> None:
        self._handle, self._size = opened

    def __len__(self) -> int:
        return self._size

    def close(self) -> None:
        """Lets go of the region, as dropping the last reference does. Operations that have started run on."""
        close_once(_core.remote_close, self._handle)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self, close: Callable[[int], None] = _core.remote_close, failure: type[Exception] = Exception) -> None:
        try:  # noqa: SIM105 (the interpreter may be exiting, and have no contextlib)
            close(self._handle)
        except failure:
            pass


class MessageBase(_core.Message):
    __slots__ = ()

    @property
    def time_left(self) -> float | None:
        """The seconds until the caller's deadline, or None. It is zero once nobody waits for an answer."""
        return _core.time_left(self._handle)

    def keep(self) -> Self:
        """Lets the message outlive its handler, whose result is then ignored. Answer it later, from anywhere."""
        self._kept = True
        return self

    def fail(self, reason: str) -> None:
        """Answers a call with an error: the caller gets a CallError with the first 4 KiB of the reason."""
        _core.fail(self._handle, str(reason).replace("\0", "\\0").encode(errors="backslashreplace"))
        self._answered = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


E = TypeVar("E", bound=EndpointBase)

# A worker lives until it is closed, since peers may be using its handlers and regions.
_open_workers: set["WorkerBase[Any]"] = set()  # Any is either class of endpoint.
os.register_at_fork(after_in_child=_open_workers.clear)


@atexit.register
def _close_all() -> None:
    """Delivers what has been sent, and frees every buffer, before the interpreter goes."""
    for worker in list(_open_workers):
        try:
            worker._close()
        except Error as error:
            log.warning("%s", error)


class WorkerBase(_core.Worker, Generic[E]):
    def __init__(
        self,
        endpoint_type: Callable[[Any, int], E],  # Any is the subclass.
        message_type: type[MessageBase],
        current_task: Callable[[], object] | None,
        /,
        **config: Unpack[Config],
    ) -> None:
        self._open(message_type, current_task, *_arguments(config))
        self._endpoint_type = endpoint_type
        self._endpoints: weakref.WeakValueDictionary[int, E] = weakref.WeakValueDictionary()
        self._regions: set[Region] = set()
        self._handlers: dict[int, Callable[[Any], Any]] = {}  # Each subclass gives their types.
        self._routed: dict[int, list[MessageBase]] = {}  # the messages that were on their way to a handler that has been removed
        _open_workers.add(self)

    def _endpoint(self, handle: int) -> E:
        return self._endpoints.get(handle) or self._endpoints.setdefault(handle, self._endpoint_type(self, handle))

    def _match(self, ignore: int, sender: E | None) -> tuple[int, int]:
        if sender is not None and not isinstance(sender, EndpointBase):
            raise TypeError(f"weft: the sender is an endpoint or None, and not {sender!r}")
        return ignore, sender._handle if sender else 0

    def _set_handler(self, id: int, handler: Callable[[Any], Any] | None) -> list[MessageBase]:
        """Returns the messages that have waited for it."""
        if not 0 <= operator.index(id) <= 0xFFFF:
            raise ValueError(f"weft: the id {id} is not between 0 and 65535")
        if handler is None:
            self._route(id, False)
            self._handlers.pop(id, None)
            return []
        if not callable(handler):
            raise TypeError(f"weft: the handler {handler!r} is not callable")
        self._handlers[id] = handler
        self._route(id, True)
        return self._routed.pop(id, [])

    def _answer(self, m: MessageBase, result: Data | None) -> bool:
        """Ends a handler that has returned, and reports whether its answer is still leaving."""
        if m._kept:
            return False
        pending = False
        if m.is_call and not m._answered:
            try:
                pending = (
                    self._run(_core.REPLY, m._handle, 0, b"" if result is None else result, None, None, _core.NO_WAIT, None) is not None
                )
            except (Closed, ConnectionError):
                pass  # Nobody is left to answer.
            except Exception as error:
                self._failed(m, error)
        m.close()
        return pending

    def _failed(self, m: MessageBase, error: BaseException) -> None:
        """Ends a handler that has raised. A CallError is its way to refuse, so only others are logged."""
        with contextlib.suppress(Closed):
            if not isinstance(error, CallError) and not (isinstance(error, Error) and m.time_left == 0):
                log.error("the handler for id %d has failed", m.tag, exc_info=error)
            m.fail(str(error) if isinstance(error, CallError) else f"{type(error).__name__}: {error}")
        m.close()

    def _close(self) -> None:
        try:
            close_once(_core.worker_close, self._handle)
        finally:
            for region in list(self._regions):
                region.close()
            self._handlers.clear()
            self._routed.clear()
            _open_workers.discard(self)

    def alloc(self, size: int, access: int = 0, *, cuda_device: int | None = None) -> Region:
        """Returns zeroed memory, which peers on this host map directly; or memory on a GPU."""
        return Region(self._regions, self._alloc(size, access, cuda_device is not None, cuda_device or 0))

    def register(self, data: Data, access: int = 0) -> Region:
        """Exposes an array or tensor where it lies, and keeps it alive until the region is closed."""
        return Region(self._regions, self._register(data, access))

    def info(self) -> dict[str, Any]:  # It is JSON.
        """Returns what `weft info --json` prints: the settings, the transports and their protocols."""
        info: dict[str, Any] = json.loads(_core.worker_info(self._handle))
        return info

    def stats(self) -> Stats:
        """Returns the worker's counters and gauges."""
        stats: Stats = json.loads(_core.worker_stats(self._handle))
        return stats
