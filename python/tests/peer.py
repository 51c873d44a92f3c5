"""What tests/bindings/peer does in Go, with each of the two kinds of worker."""

import asyncio
import contextlib
import sys
import threading

import weft

ECHO, REFUSE, KEY, CALL_BACK, IGNORE, NOTICE = range(1, 7)
PING, PONG = 1, 2


def refuse(m):
    raise weft.CallError("refused in Python")


def set_up(w):
    region, kept = w.alloc(1 << 20, weft.READ | weft.WRITE | weft.ATOMIC), []
    memoryview(region)[:] = (bytes(range(251)) * 4200)[: 1 << 20]
    w.handle(REFUSE, refuse)
    w.handle(KEY, lambda m: region.key)
    w.handle(IGNORE, lambda m: kept.append(m.keep()))
    w.handle(NOTICE, lambda m: m.sender.send(NOTICE, m.header))
    listener = w.listen("127.0.0.1:0")
    print(listener.address)
    return listener


def blocking():
    def send_back(e):
        with contextlib.suppress(weft.Error), e:
            while True:
                e.send(PONG, e.recv(PING))

    w = weft.Worker()
    w.handle(ECHO, lambda m: m.reply(m.read(), header=m.header))
    w.handle(CALL_BACK, lambda m: m.sender.call(CALL_BACK, m.read(), header=m.header))
    listener = set_up(w)
    while True:
        threading.Thread(target=send_back, args=[listener.accept()]).start()


async def aio():
    async def send_back(e):
        with contextlib.suppress(weft.Error):
            async with e:
                while True:
                    await e.send(PONG, await e.recv(PING))

    async def echo(m):
        await m.reply(await m.read(), header=m.header)

    async def call_back(m):
        return await m.sender.call(CALL_BACK, await m.read(), header=m.header)

    async with weft.aio.Worker() as w, asyncio.TaskGroup() as tasks:
        w.handle(ECHO, echo)
        w.handle(CALL_BACK, call_back)
        listener = set_up(w)
        while True:
            tasks.create_task(send_back(await listener.accept()))


if __name__ == "__main__":
    blocking() if sys.argv[1] == "blocking" else asyncio.run(aio())
