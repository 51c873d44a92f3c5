"""The snippets of docs/python.md, which tests/manual finds here."""

import asyncio

import torch
import yaml
from conftest import ROOT

import weft


def test_a_first_program(capsys):
    with weft.Worker() as server, weft.Worker() as client:
        server.handle(7, lambda m: m.header + m.read())
        listener = server.listen("127.0.0.1:0")

        e = client.dial(listener.address)
        print(e.call(7, b"world", header=b"hello, "))

        e.send(1, b"a message with tag 1")
        print(listener.accept().recv(1, timeout=5))
    assert capsys.readouterr().out == "b'hello, world'\nb'a message with tag 1'\n"


FETCH = 1


def test_a_server_fills_leased_pages(pair, w):
    e, _, server = pair

    def fetch(m):
        with m.sender.open(m.header) as remote:
            remote.put(0, torch.ones(2, 4096, dtype=torch.bfloat16), sync=True)

    server.handle(FETCH, fetch)

    cache = torch.zeros(64, 4096, dtype=torch.bfloat16)
    with w.register(cache).lease([(0, 8192), (24576, 8192)], weft.WRITE) as lease:
        e.call(FETCH, header=lease.key)
    assert cache.any(dim=1).nonzero().flatten().tolist() == [0, 3]


def test_asyncio(capsys):
    async def shout(m):
        return (await m.read()).upper()

    async def main():
        async with weft.aio.Worker() as w:
            w.handle(7, shout)
            e = await w.dial(w.listen("127.0.0.1:0").address)
            print(await e.call(7, b"hello"))

    asyncio.run(main())
    assert capsys.readouterr().out == "b'HELLO'\n"


def test_exceptions_show_their_public_names():
    exceptions = [value for value in vars(weft).values() if isinstance(value, type) and issubclass(value, weft.Error)]
    assert {exception.__module__ for exception in exceptions} == {"weft"}


def test_the_pod_of_the_page_on_deployment_mounts_what_it_names():
    pod = yaml.safe_load((ROOT / "docs/deployment.md").read_text().split("```yaml\n")[1].split("```")[0])["spec"]
    (container,) = pod["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert mounts.keys() == {volume["name"] for volume in pod["volumes"]}
    assert all(variable["value"].startswith(tuple(mounts.values())) for variable in container["env"])
