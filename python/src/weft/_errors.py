"""The exceptions, and which of them each code of weft.h raises."""


class Error(Exception):
    """The base of weft's exceptions. One that has a built-in meaning, such as TimeoutError, is that too."""


class Closed(Error):
    """The object is closed, or its worker is."""


class PeerClosed(Closed, EOFError):
    """The peer has closed the endpoint, and all that it sent has been received."""


class PeerLost(Error, ConnectionError):
    """The peer died, aborted, fell silent or broke the protocol."""


class AccessError(Error):
    """A bad or revoked key, a missing right, a range out of bounds or a misaligned atomic."""


class AuthError(Error):
    """The secrets differ, or the listener refused the connection."""


class CallError(Error):
    """The handler failed the call."""


class NotRun(Error):
    """The call's handler did not run and never will, so the call is safe to repeat. It may be a PeerLost too."""


class Withdrawn(Error):
    """The peer gave up this transfer or call."""


class Truncated(Error):
    """The buffer was filled, and the rest of the message dropped."""

    size: int
    """The length of the whole message."""


# A traceback names each by the module from which users import it.
for _class in (Error, Closed, PeerClosed, PeerLost, AccessError, AuthError, CallError, NotRun, Withdrawn, Truncated):
    _class.__module__ = "weft"

_CLASSES: dict[int, type[Exception]] = {
    -2: ValueError,
    -3: Closed,
    -4: PeerClosed,
    -5: PeerLost,
    -6: TimeoutError,
    -8: Withdrawn,
    -9: Truncated,
    -10: AccessError,
    -11: AuthError,
    -13: CallError,
    -14: NotRun,
    -15: NotImplementedError,
}
_SYSTEM = -16
_mixed: dict[tuple[type[Exception], type[Error]], type[Exception]] = {}


def _class_of(cause: type[Exception], not_run: bool) -> type[Exception]:
    base = NotRun if not_run else Error
    if issubclass(cause, base):
        return cause
    if cause is Error:
        return base
    if (cause, base) not in _mixed:
        members = {"__module__": "weft", "__reduce__": lambda e: (_restore, (cause, not_run, e.args))}
        _mixed[cause, base] = type(cause.__name__, (cause, base), members)
    return _mixed[cause, base]


def _restore(cause: type[Exception], not_run: bool, args: tuple[object, ...]) -> Exception:
    return _class_of(cause, not_run)(*args)


def make_error(code: int, errno: int, not_run: int, size: int, raw: bytes) -> Exception:
    text = raw.decode(errors="replace")
    if code == _SYSTEM:
        return _class_of(type(OSError(errno, text)), bool(not_run))(errno, text)
    error = _class_of(_CLASSES.get(code, Error), bool(not_run))(text)
    if isinstance(error, Truncated):
        error.size = size
    return error
