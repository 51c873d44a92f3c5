"""Messages, calls and remote memory over shared memory, RDMA and TCP.

Start with Worker, or with weft.aio.Worker under asyncio. Data is anything that has the buffer
protocol or DLPack, and is never copied by this package. Timeouts are in seconds.
"""

from weft import _core, aio
from weft._blocking import Endpoint, Listener, Message, Remote, Worker
from weft._common import Region
from weft._data import ANY_TAG, ATOMIC, DEVICE_ATOMICS, READ, WRITE, Access, Data, Received, SpanList, Spans, Stats
from weft._errors import AccessError, AuthError, CallError, Closed, Error, NotRun, PeerClosed, PeerLost, Truncated, Withdrawn

__version__ = _core.VERSION

__all__ = [
    "ANY_TAG",
    "ATOMIC",
    "DEVICE_ATOMICS",
    "READ",
    "WRITE",
    "Access",
    "AccessError",
    "AuthError",
    "CallError",
    "Closed",
    "Data",
    "Endpoint",
    "Error",
    "Listener",
    "Message",
    "NotRun",
    "PeerClosed",
    "PeerLost",
    "Received",
    "Region",
    "Remote",
    "SpanList",
    "Spans",
    "Stats",
    "Truncated",
    "Withdrawn",
    "Worker",
    "aio",
]
