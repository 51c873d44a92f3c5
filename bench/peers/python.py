"""The rows for Python, on weft and on its peers: python.py KIND DIR, as two processes that take orders as orders.h describes.

In a ping-pong both obey, and an operation is half a round trip. In the other kinds the second process only serves,
and an operation is a whole one. Every event loop is uvloop's.
"""

import asyncio
import contextlib
import os
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any  # for the objects of libraries that have no types

import numpy as np
import uvloop

import weft

KIND, DIR = sys.argv[1:]
RANK = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])


def orders() -> Iterator[tuple[str, int, int]]:
    with open(f"{DIR}/{RANK}") as pipe:
        for work, size, _, count in map(str.split, pipe):
            yield work, int(size), int(count)


def publish(address: str) -> None:
    os.symlink(address, f"{DIR}/address")


def find_server() -> str:
    while not os.path.islink(f"{DIR}/address"):
        time.sleep(0.001)
    return os.readlink(f"{DIR}/address")


def obey(barrier: Callable[[], object], works: dict[str, Callable[[int, bytearray, bytearray], object]]) -> None:
    src = dst = bytearray()
    for work, size, count in orders():
        if size != len(src):
            src, dst = bytearray(b"\1") * size, bytearray(b"\1") * size
        works[work](count // 5 + 1, src, dst)
        barrier()
        start = time.perf_counter_ns()
        works[work](count, src, dst)
        barrier()
        if RANK == 0:
            print("nanos", (time.perf_counter_ns() - start) / count)


def mpi4py() -> None:
    from mpi4py.MPI import COMM_WORLD as comm

    def latency(n: int, src: bytearray, dst: bytearray) -> None:
        other = 1 - RANK
        for i in range(RANK, n + RANK):
            comm.Recv(dst, other) if i & 1 else comm.Send(src, other)

    obey(comm.Barrier, {"latency": latency})


def blocking() -> None:
    w = weft.Worker()
    if RANK == 0:
        e = w.dial(find_server())
    else:
        listener = w.listen("127.0.0.1:0")
        publish(listener.address)
        e = listener.accept()
    pages = np.array([(i * 101 % 256 * 8192, 4096) for i in range(256)])
    region = w.alloc(256 * 8192, weft.READ | weft.WRITE | weft.ATOMIC)
    np.frombuffer(region, np.uint8)[:] = 1
    e.send(2, region.key)
    remote = e.open(e.recv(2))
    finished = threading.Semaphore(0)

    def latency(n: int, src: weft.Data, dst: weft.Data) -> None:
        for i in range(RANK, n + RANK):
            e.recv_into(0, dst) if i & 1 else e.send(0, src)

    def recv(n: int, src: bytearray, dst: bytearray) -> None:
        for i in range(RANK, n + RANK):
            e.recv(0) if i & 1 else e.send(0, src)

    def call(n: int, src: bytearray, dst: bytearray) -> None:
        if RANK:  # The main thread of a server sleeps.
            w.handle(1, weft.Message.read)
            w.handle(2, lambda _: finished.release())
            finished.acquire()
            return
        for _ in range(n):
            e.call(1, src)
        e.send_active(2)

    def alone(step: Callable[[bytearray, bytearray], object]) -> Callable[[int, bytearray, bytearray], None]:
        def work(n: int, src: bytearray, dst: bytearray) -> None:
            for _ in range(0 if RANK else n):
                step(src, dst)

        return work

    def flush(src: bytearray, dst: bytearray) -> None:
        remote.put(0, src)
        e.flush()

    def barrier() -> None:
        e.send(1, b"")
        e.recv(1)

    works: dict[str, Callable[[int, bytearray, bytearray], object]] = {
        "latency": latency,
        "numpy": lambda n, src, dst: latency(n, np.frombuffer(src, np.uint8), np.frombuffer(dst, np.uint8)),
        "recv": recv,
        "call": call,
        "put": alone(lambda src, _: remote.put(0, src)),
        "get": alone(lambda _, dst: remote.get(0, dst)),
        "list": alone(lambda *_: remote.get_spans(pages, region.spans(pages))),
        "lease": alone(lambda *_: region.lease(pages, weft.WRITE).close()),
        "fetch-add": alone(lambda *_: remote.fetch(0, "add", 1)),
        "compare-swap": alone(lambda *_: remote.compare_and_swap(0, 0, 1)),
        "flush": alone(flush),
    }
    obey(barrier, works)


async def serve_until_the_end(address: str) -> None:
    publish(address)
    await asyncio.to_thread(list, orders())


async def make_calls(call: Callable[[bytes], Awaitable[object]]) -> None:
    pending = orders()
    while order := await asyncio.to_thread(next, pending, None):
        work, size, count = order
        data, total = b"\1" * size, 0
        if work == "idle":  # The figure is a share of a core.
            await call(data)
            before = time.process_time()
            await asyncio.sleep(0.5)
            print("nanos", (time.process_time() - before) / 0.5)
        elif work == "rare-call":
            for _ in range(50):
                await asyncio.sleep(0.002)
                start = time.perf_counter_ns()
                await call(data)
                total += time.perf_counter_ns() - start
            print("nanos", total / 50)
        else:
            for n in (count // 5 + 1, count):
                start = time.perf_counter_ns()
                for _ in range(n):
                    await call(data)
            print("nanos", (time.perf_counter_ns() - start) / count)


async def on_weft() -> None:
    async with weft.aio.Worker() as w:
        if RANK:
            w.handle(1, weft.aio.Message.read)
            await serve_until_the_end(w.listen("127.0.0.1:0").address)
        else:
            e = await w.dial(find_server())
            await make_calls(lambda data: e.call(1, data))


async def on_streams() -> None:
    async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(1 << 16):
            writer.write(data)

    if RANK:
        server = await asyncio.start_server(echo, "127.0.0.1", 0)
        await serve_until_the_end(str(server.sockets[0].getsockname()[1]))
        return
    reader, writer = await asyncio.open_connection("127.0.0.1", find_server())

    def call(data: bytes) -> Awaitable[bytes]:
        writer.write(data)
        return reader.readexactly(len(data))

    await make_calls(call)


async def on_grpc() -> None:
    import grpc

    async def echo(data: bytes, _: Any) -> bytes:
        return data

    waits = KIND == "grpc.aio"
    if RANK:
        server = grpc.aio.server() if waits else grpc.server(ThreadPoolExecutor(1))
        handler = grpc.unary_unary_rpc_method_handler(echo if waits else lambda data, _: data)
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bench", {"Echo": handler})])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start() if waits else server.start()
        await serve_until_the_end(f"127.0.0.1:{port}")
        await server.stop(0) if waits else server.stop(0)
        return
    method = (grpc.aio if waits else grpc).insecure_channel(find_server(), [("grpc.enable_http_proxy", 0)]).unary_unary("/bench/Echo")

    async def call(data: bytes) -> object:
        return method(data)

    await make_calls(method if waits else call)


async def on_dask() -> None:
    from distributed.comm import CommClosedError, connect, listen
    from distributed.protocol import to_serialize

    async def echo(comm: Any) -> None:
        with contextlib.suppress(CommClosedError):
            while True:
                await comm.write(message(await comm.read()))

    def message(data: Any) -> object:
        """Dask's own messages carry short values within them, and long ones as frames."""
        return data if len(data) < 1000 else to_serialize(np.frombuffer(data, np.uint8))

    if RANK:
        async with listen(KIND.removeprefix("dask-") + "://127.0.0.1:0", echo) as listener:
            await serve_until_the_end(listener.listen_address)
        return
    comm = await connect(find_server())

    async def call(data: bytes) -> None:
        await comm.write(message(data))
        await comm.read()

    await make_calls(call)
    await comm.close()


if KIND in ("mpi4py", "blocking"):
    mpi4py() if KIND == "mpi4py" else blocking()
else:
    uvloop.run({"asyncio": on_weft, "uvloop": on_streams, "grpcio": on_grpc, "grpc.aio": on_grpc}.get(KIND, on_dask)())
