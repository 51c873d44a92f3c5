import asyncio
import contextlib
import random

import pytest
import uvloop
from peer import CALL_BACK, ECHO, IGNORE, KEY, NOTICE, PING, PONG, REFUSE

import weft


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


@contextlib.asynccontextmanager
async def pair():
    async with weft.aio.Worker() as w, weft.aio.Worker() as other:
        listener = other.listen("127.0.0.1:0")
        yield await w.dial(listener.address), await listener.accept(), other


def test_against_another_process(peer):
    async def call_back(m):
        await asyncio.sleep(0.001)
        return m.header + await m.read()

    async def main():
        async with weft.aio.Worker() as w:
            e = await w.peer(peer.address)
            for size in (0, 8, 70_000, 5 << 20):
                data, buffer = random.Random(size).randbytes(size), bytearray(size)
                await e.send(PING, data)
                assert await e.recv(PONG) == data
                await e.send(PING, data, sync=True)
                assert await w.recv_into(PONG, buffer) == (size, PONG, e) and buffer == data
                assert await e.call(ECHO, data) == data
            await e.send_active(NOTICE, header=b"hi")
            assert await (await w.claim(NOTICE)).read_into(buffer) == 2
            assert (await e.call_message(ECHO, header=b"head")).header == b"head"
            many = [b"%d" % i for i in range(500)]
            assert await asyncio.gather(*[e.call(ECHO, data) for data in many]) == many
            with pytest.raises(weft.CallError, match=r"^refused in"):
                await e.call(REFUSE)
            with pytest.raises(TimeoutError):
                await e.call(IGNORE, timeout=0.01)
            w.handle(CALL_BACK, call_back)
            assert await e.call(CALL_BACK, b"b", header=b"a") == b"ab"

            remote, got = await e.open(await e.call(KEY)), bytearray(2)
            await remote.put(0, bytes(8))
            await e.flush()
            assert [await remote.fetch(0, "or", 6), await remote.compare_and_swap(0, 6, 9), await remote.load(0)] == [0, 6, 9]
            await remote.put_spans([(9, 1), (8, 1)], b"ab", notice=(NOTICE, b"done"))
            assert await e.recv(NOTICE) == b"done"
            await remote.get(8, got)
            assert got == b"ba"
            await remote.get_spans([(9, 1), (8, 1)], got)
            assert got == b"ab"

            waiting = asyncio.gather(e.recv(99), e.wait_closed(), return_exceptions=True)
            await asyncio.sleep(0.01)
            peer.kill()
            assert [type(error) for error in await waiting] == [weft.PeerLost] * 2

    asyncio.run(main())


def test_a_cancelled_receive_loses_nothing(transport, run):
    async def main():
        async with pair() as (near, far, _):
            rng, got = random.Random(1), []
            for i in range(200):
                task = asyncio.create_task(far.recv(1))
                steps = [near.send(1, b"%d" % i), *[asyncio.sleep(0) for _ in range(3)], None]
                rng.shuffle(steps)
                for step in steps:
                    await step if step else task.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    got.append(await task)
            while len(got) < 200:
                got.append(await far.recv(1, timeout=20))
            assert got == [b"%d" % i for i in range(200)]

    run(main())


def test_cancelling_frees_the_buffer_and_tells_the_server(transport, run):
    async def main():
        async with pair() as (near, _, other):
            buffer, kept = bytearray(8), asyncio.Queue()
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(near.recv_into(1, buffer), 0.01)
            buffer.extend(b"nobody holds it")
            other.handle(1, lambda m: kept.put_nowait(m.keep()))
            call = asyncio.create_task(near.call(1))
            m = await kept.get()
            assert m.time_left is None
            call.cancel()
            while m.time_left != 0:
                await asyncio.sleep(0.001)

    run(main())


def test_a_task_that_calls_without_pause_lets_others_run(peer):
    async def main():
        async with weft.aio.Worker() as w:
            e, other = await w.dial(peer.address), asyncio.create_task(asyncio.sleep(0.05))
            while not other.done():
                await e.call(ECHO, b"x")

    asyncio.run(main())


def test_closing_and_shutting_down(transport, run):
    async def main():
        started = asyncio.Event()

        async def slow(m):
            started.set()
            await asyncio.sleep(0.05)
            return b"in time"

        async with pair() as (near, far, other):
            other.handle(1, slow)
            call, waiting = asyncio.create_task(near.call(1)), asyncio.create_task(far.recv(1))
            await started.wait()
            await other.shutdown()
            assert await call == b"in time"
            with pytest.raises(weft.Closed):
                await waiting
            await near.close()
            with pytest.raises(weft.Closed):
                await near.send(1, b"")

    run(main())
