"""The WEFT back end through NIXL's Python API, between processes. It needs a NIXL that has the plug-in installed."""

import multiprocessing
import os
import signal
import time

import numpy as np
import pytest
from nixl._api import nixl_agent, nixl_agent_config
from nixl._bindings import nixlBackendError, nixlNotFoundError, nixlRemoteDisconnectError

SEED = int(os.environ.get("WEFTTEST_SEED", "1"))
REGIONS, REGION, SLOT = 4, 8 << 20, 64 << 10
SIZE = REGIONS * REGION


class Side:
    """An agent with random bytes in several registrations."""

    def __init__(self, name, transport, seed, **parameters):
        self.agent = nixl_agent(name, nixl_agent_config(backends=[]))
        self.agent.create_backend("WEFT", {"transports": transport, "listen": "127.0.0.1:0", **parameters})
        self.memory = np.frombuffer(bytearray(np.random.default_rng(seed).bytes(SIZE)), np.uint8)
        self.base = self.memory.ctypes.data
        self.register()

    def register(self):
        self.registered = self.agent.register_memory([(self.base + i * REGION, REGION, 0, "") for i in range(REGIONS)], "DRAM")

    def deregister(self):
        self.agent.deregister_memory(self.registered)

    def describe(self):
        return self.agent.get_agent_metadata(), self.base

    def contents(self):
        return self.memory.copy()

    def notifications(self, count):
        got = []

        def enough():
            got.extend((name, text) for name, texts in self.agent.get_new_notifs().items() for text in texts)
            return len(got) >= count

        until(enough)
        return got


def serve(pipe, *args):
    side = Side(*args)
    while True:
        method, *arguments = pipe.recv()
        pipe.send(getattr(side, method)(*arguments))


class Target:
    """A Side in another process, which makes no call into NIXL unless it is asked to."""

    def __init__(self, transport, seed):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, "target", transport, seed), daemon=True)
        self.process.start()
        theirs.close()
        self.metadata, self.base = self.ask("describe")

    def ask(self, *request):
        self.pipe.send(request)
        return self.pipe.recv()

    def freeze(self):
        os.kill(self.process.pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def kill(self):
        self.process.kill()
        self.process.join()


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline, "it hangs"


@pytest.fixture(params=["shm", "tcp"])
def transport(request):
    return request.param


@pytest.fixture
def start_target(transport):
    started = []

    def start(seed):
        started.append(Target(transport, seed))
        return started[-1]

    yield start
    for target in started:
        target.kill()


@pytest.fixture
def pair(transport, start_target):
    me, target = Side("initiator", transport, SEED), start_target(SEED + 1)
    me.agent.add_remote_agent(target.metadata)
    return me, target


def post(me, far_base, operation, pieces, notification=b"", peer="target"):
    local = me.agent.get_xfer_descs([(me.base + here, n, 0) for here, _, n in pieces], "DRAM")
    remote = me.agent.get_xfer_descs([(far_base + there, n, 0) for _, there, n in pieces], "DRAM")
    handle = me.agent.initialize_xfer(operation, local, remote, peer, notification)
    me.agent.transfer(handle)
    return handle


def finish(me, handle):
    try:
        until(lambda: me.agent.check_xfer_state(handle) == "DONE")
    finally:
        handle.release()


def random_lists(random, count, slots_here, slots_there):
    """Returns lists of (offset here, offset there, length), of which no two pieces share a byte."""
    pieces = []
    for here, there in zip(random.permutation(slots_here), random.permutation(slots_there), strict=True):
        n = int(2 ** random.uniform(0, 16))
        pieces.append((int(here * SLOT + random.integers(SLOT - n + 1)), int(there * SLOT + random.integers(SLOT - n + 1)), n))
    cuts = [0, 1, *sorted(random.choice(range(2, len(pieces)), count - 2, replace=False)), len(pieces)]
    return [pieces[cuts[i] : cuts[i + 1]] for i in range(count)]


def apply(operation, pieces, mine, theirs):
    for here, there, n in pieces:
        if operation == "WRITE":
            theirs[there : there + n] = mine[here : here + n]
        else:
            mine[here : here + n] = theirs[there : there + n]


def exchange(me, target, rounds=1):
    """Runs random lists both ways at once, and checks every byte of both sides and every notification."""
    random = np.random.default_rng(SEED)
    mine, theirs = me.contents(), target.ask("contents")
    for _ in range(rounds):
        handles, sent = [], []
        for i, pieces in enumerate(random_lists(random, 16, SIZE // SLOT, SIZE // SLOT)):
            operation = str(random.choice(["READ", "WRITE"]))
            sent.append(("initiator", bytes([i]) + random.bytes(int(2 ** random.uniform(0, 17)))))
            handles.append(post(me, target.base, operation, pieces, sent[-1][1]))
            apply(operation, pieces, mine, theirs)
        for handle in handles:
            finish(me, handle)
        assert sorted(target.ask("notifications", len(sent))) == sent
        assert np.array_equal(me.memory, mine)
        assert np.array_equal(target.ask("contents"), theirs)


EVERYTHING = [(i * REGION, i * REGION, REGION) for i in range(REGIONS)]


def test_random_lists(pair):
    exchange(*pair, rounds=5)


def test_local_lists(transport):
    me, half = Side("alone", transport, SEED), SIZE // SLOT // 2
    expected = me.contents()
    for i, pieces in enumerate(random_lists(np.random.default_rng(SEED), 8, range(half), range(half, 2 * half))):
        operation = ["READ", "WRITE"][i % 2]
        finish(me, post(me, me.base, operation, pieces, b"moved", peer="alone"))
        apply(operation, pieces, expected, expected)
    assert np.array_equal(me.memory, expected)
    assert me.notifications(8) == [("alone", b"moved")] * 8


def test_release_in_mid_transfer(pair):
    me, target = pair
    exchange(me, target)
    target.freeze()
    handle = post(me, target.base, "READ", EVERYTHING, b"cancelled")
    assert me.agent.check_xfer_state(handle) == "PROC"
    handle.release()
    me.memory[:] = 7
    os.kill(target.process.pid, signal.SIGCONT)
    finish(me, post(me, target.base, "WRITE", [(0, 0, 1)], b"next"))
    assert target.ask("notifications", 1) == [("initiator", b"next")]
    assert (me.memory == 7).all()
    exchange(me, target)


def test_peer_is_killed_and_comes_back(pair, start_target):
    me, target = pair
    exchange(me, target)
    target.freeze()
    handle = post(me, target.base, "WRITE", EVERYTHING, b"never")
    assert me.agent.check_xfer_state(handle) == "PROC"
    target.kill()
    with pytest.raises(nixlRemoteDisconnectError):
        finish(me, handle)
    again = start_target(SEED + 2)
    me.agent.add_remote_agent(target.metadata)
    with pytest.raises(nixlRemoteDisconnectError):
        finish(me, post(me, target.base, "READ", EVERYTHING))
    me.agent.add_remote_agent(again.metadata)
    exchange(me, again)


def test_metadata_is_invalidated_and_loaded_again(pair):
    me, target = pair
    for _ in range(2):
        exchange(me, target)
        me.agent.remove_remote_agent("target")
        with pytest.raises(nixlNotFoundError):
            post(me, target.base, "READ", EVERYTHING)
        me.agent.add_remote_agent(target.metadata)


def test_memory_is_deregistered_and_registered_again(pair):
    me, target = pair
    exchange(me, target)
    before = target.ask("contents")
    target.ask("deregister")
    with pytest.raises(nixlNotFoundError):
        finish(me, post(me, target.base, "WRITE", EVERYTHING, b"never"))
    assert np.array_equal(target.ask("contents"), before)
    target.ask("register")
    me.agent.add_remote_agent(target.ask("describe")[0])
    exchange(me, target)


def test_a_wrong_parameter_is_named(capfd):
    with pytest.raises(nixlBackendError):
        Side("wrong", "tcp", SEED, peer_timeout="30")
    assert '"30" is not a duration' in capfd.readouterr().err
