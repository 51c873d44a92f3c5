"""The values that operations take and give."""

import array
import enum
from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, Protocol, TypeAlias, TypedDict, TypeVar

ANY_TAG = 2**64 - 1
"""As ignore, it matches every tag."""


class Access(enum.IntFlag):
    """What peers may do to a region."""

    READ = 1
    WRITE = 2
    ATOMIC = 4
    DEVICE_ATOMICS = 8


READ, WRITE, ATOMIC, DEVICE_ATOMICS = Access


class Spans(NamedTuple):
    """Parts of a region as one buffer, from Region.spans. Its fields are private."""

    region: int
    packed: bytes
    memory: object


class Buffer(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


class Tensor(Protocol):
    def __dlpack__(self) -> object: ...


Data: TypeAlias = Buffer | Tensor | Spans
"""Contiguous memory, or parts of a region."""

SpanList: TypeAlias = Iterable[Iterable[int]] | Buffer | Tensor
"""Pairs of offset and length in bytes, or an integer array of shape (n, 2)."""

E = TypeVar("E")


class Received(NamedTuple, Generic[E]):
    """What Worker.recv_into has received."""

    size: int
    tag: int
    sender: E


class Stats(TypedDict):
    """Figures by name. See docs/metrics.md."""

    counters: dict[str, int]
    gauges: dict[str, int]


def pack(spans: Any) -> bytes:  # Any, since it tries each form of a SpanList in turn.
    """Returns a list in the layout of weft_span."""
    if hasattr(spans, "__dlpack__") and hasattr(spans, "cpu"):
        spans = spans.cpu().numpy()
    if not isinstance(spans, list | tuple):
        try:
            view = memoryview(spans)
        except TypeError:
            pass
        else:
            if view.format in ("q", "l") and view.itemsize == 8 and view.shape and view.shape[1:] == (2,):
                return view.tobytes()
    try:
        return array.array("q", [n for offset, length in spans for n in (offset, length)]).tobytes()
    except (TypeError, ValueError, OverflowError) as e:
        raise TypeError(f"weft: want spans as pairs of integers, or as an integer array of shape (n, 2): {e}") from None
