import array
import gc
import pickle
import queue
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from peer import CALL_BACK, ECHO, IGNORE, KEY, NOTICE, PING, PONG, REFUSE

import weft


def test_against_another_process(w, peer, transport):
    e = w.peer(peer.address)
    assert e is w.peer(peer.address) and e.transport == transport and e.address == peer.address and e.error is None
    for size in (0, 8, 5000, 70_000, 5 << 20):
        data, buffer = random.Random(size).randbytes(size), bytearray(size + 1)
        e.send(PING, data)
        assert e.recv(PONG) == data
        e.send(PING, data, sync=True, timeout=60)
        assert e.recv_into(PONG, buffer) == size and buffer[:size] == data
        assert e.call(ECHO, data, timeout=60) == data
    with e.call_message(ECHO, b"body", header=b"head") as answer:
        assert (answer.header, answer.size, answer.sender, answer.read()) == (b"head", 4, e, b"body")
    with pytest.raises(weft.CallError, match=r"^refused in"):
        e.call(REFUSE)
    with pytest.raises(TimeoutError):
        e.call(IGNORE, timeout=0.01)
    w.handle(CALL_BACK, lambda m: m.header + m.read())
    assert e.call(CALL_BACK, b"b", header=b"a") == b"ab"
    e.send_active(NOTICE, header=b"hi")
    assert e.recv(NOTICE) == b"hi"

    with e.open(e.call(KEY)) as remote:
        got = bytearray(4)
        remote.get(250, got)
        assert len(remote) == 1 << 20 and got == bytes([250, 0, 1, 2])
        remote.put(0, array.array("q", [40]))
        e.fence()
        assert remote.fetch(0, "add", 2) == 40
        assert remote.compare_and_swap(0, 42, -1, width=2) == 42
        e.flush()
        assert remote.load(0) == 0xFFFF
        mine = w.register(b"0123456789")
        remote.put_spans(np.array([[100, 1], [200, 3]]), mine.spans([(8, 2), (0, 2)]), notice=(NOTICE, b"done"))
        assert e.recv(NOTICE) == b"done"
        remote.get_spans(torch.tensor([[100, 1], [200, 3]]), got)
        assert got == b"8901"
        with pytest.raises(weft.AccessError):
            remote.get(1 << 20, got)

    def calls(n):
        return all(e.call(ECHO, b"%d %d" % (n, i)) == b"%d %d" % (n, i) for i in range(50))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(calls, range(4)))
        assert sum(e.stats()["counters"].values()) and sum(w.stats()["counters"].values())
        waiting = pool.submit(e.recv, 99)
        peer.kill()
        assert isinstance(waiting.exception(), weft.PeerLost) and isinstance(e.error, ConnectionError)
    with pytest.raises(weft.NotRun) as caught:
        e.call(ECHO)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), weft.PeerLost)


def test_matching(w, pair):
    near, far, _ = pair
    for tag in (0x11, 0x12, 0x13):
        far.send(tag, b"hello")
    buffer = bytearray(5)
    assert w.recv_into(0x10, buffer, ignore=0xF) == (5, 0x11, near)
    m = w.claim(0, ignore=weft.ANY_TAG, sender=near)
    assert (m.tag, m.is_call, m.read_into(buffer)) == (0x12, False, 5)
    with pytest.raises(weft.Truncated) as caught:
        near.recv_into(0x13, bytearray(2))
    assert caught.value.size == 5
    for timeout in (0, -1, 0.01):
        with pytest.raises(TimeoutError):
            near.recv_into(1, buffer, timeout=timeout)
    far.send(1, b"last")
    far.close()
    near.wait_closed()
    assert near.recv(1, timeout=0) == b"last"
    with pytest.raises(weft.PeerClosed):
        near.recv(1)


def test_tensors_are_used_in_place(pair):
    near, far, other = pair
    source, target = torch.arange(24.0).reshape(4, 6).to(torch.bfloat16), torch.zeros(4, 6, dtype=torch.bfloat16)
    near.send(1, source[1:3])
    far.recv_into(1, target[2:])
    assert torch.equal(target[2:], source[1:3]) and not target[:2].any()
    region = other.register(target, weft.WRITE)
    assert region.address == target.data_ptr()
    with region.lease([(12, 12)], weft.WRITE) as lease:
        remote = near.open(lease.key)
        remote.put(0, source[3], sync=True)
    assert torch.equal(target[1], source[3])
    with pytest.raises(weft.AccessError):
        remote.put(0, source[0], sync=True)


def test_memory_lives_as_long_as_it_is_used(w):
    data = np.ones(100)
    alive, region = weakref.ref(data), w.register(data, weft.READ)
    del data
    gc.collect()
    assert alive() is not None
    region.close()
    assert alive() is None
    view = np.frombuffer(w.alloc(1 << 20, weft.READ), np.uint8)
    view[:] = 7
    w.close()
    assert (view == 7).all()


def test_handlers(w, pair, caplog):
    near, _, other = pair
    kept = queue.Queue()
    other.handle(1, lambda m: 1 / 0)
    other.handle(2, lambda m: "text")
    other.handle(3, lambda m: kept.put(m.keep()))
    other.handle(4, lambda m: None)
    with pytest.raises(weft.CallError, match="ZeroDivisionError"):
        near.call(1)
    with pytest.raises(weft.CallError, match="TypeError"):
        near.call(2)
    assert "id 1 has failed" in caplog.text and near.call(4) == b""
    with ThreadPoolExecutor() as pool:
        call = pool.submit(near.call, 3, timeout=100)
        m = kept.get()
        assert 0 < m.time_left <= 100
        m.fail("no")
        assert str(call.exception()) == "no"
        call = pool.submit(near.call, 3)
        m = kept.get()
        stopping = pool.submit(other.shutdown)
        m.reply(b"in time")
        assert call.result() == b"in time" and stopping.result() is None


def test_secrets():
    with (
        weft.Worker(secret="new", accept_secrets=["old"], encrypt=True, peer_timeout=7) as server,
        weft.Worker(secret=b"x", encrypt=True) as w,
    ):
        assert server.info()["settings"]["WEFT_PEER_TIMEOUT"] == "7s"
        with server.listen("127.0.0.1:0") as listener:
            with pytest.raises(weft.AuthError):
                w.dial(listener.address)
            assert w.dial(listener.dial_string, secret="old").local_address == listener.accept().address
        with pytest.raises(ConnectionRefusedError) as caught:
            w.dial(listener.address)
        assert isinstance(caught.value, weft.Error)


def test_misuse(w, pair):
    e, _, other = pair
    region = w.alloc(64)
    for error, text, misuse in [
        (TypeError, "str", lambda: e.send(1, "text")),
        (TypeError, "read-only", lambda: e.recv_into(1, b"bytes")),
        (TypeError, "read-only", lambda: w.register(b"bytes", weft.WRITE)),
        (TypeError, "read-only", lambda: e.recv_into(1, w.register(b"bytes").spans([(0, 1)]))),
        (TypeError, "objects", lambda: e.recv_into(1, np.array([None]))),
        (ValueError, "contiguous", lambda: e.recv_into(1, np.zeros((4, 4))[:, 0])),
        (ValueError, "contiguous", lambda: e.recv_into(1, torch.zeros(4, 4).T)),
        (ValueError, "negative", lambda: e.send(-1, b"")),
        (ValueError, "65535", lambda: e.call(70000)),
        (ValueError, "65535", lambda: w.handle(70000, print)),
        (ValueError, "not a number", lambda: e.flush(timeout=float("nan"))),
        (TypeError, "header", lambda: e.call(1, header="text")),
        (TypeError, "pairs", lambda: region.spans([1, 2])),
        (TypeError, "pairs", lambda: region.spans(np.zeros((2, 2)))),
        (TypeError, "address", lambda: w.dial(("127.0.0.1", 1))),
        (TypeError, "'transport' is not a setting", lambda: weft.Worker(transport="shm")),
        (TypeError, "cannot create", lambda: weft.Message()),
        (weft.Error, "pigeon", lambda: weft.Worker(transports=["pigeon"])),
        (ValueError, "another worker", lambda: other.claim(1, sender=e)),
        (weft.AccessError, "", lambda: e.send(1, region.spans([(60, 8)]))),
        (BufferError, "lease", lambda: memoryview(region.lease([(0, 1)], weft.READ))),
    ]:
        with pytest.raises(error, match=text or None):
            misuse()
    threading.Timer(0.05, w.close).start()
    for use in (lambda: e.recv(1), lambda: e.recv_into(1, bytearray(1)), lambda: e.send(1, b"", sync=True), lambda: e.call(1)):
        with pytest.raises(weft.Closed):
            use()
