import asyncio
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed.comm import CommClosedError, connect, listen
from distributed.protocol import to_serialize


def test_a_cluster_shuffles_and_survives_a_killed_worker(transport, start):
    if os.geteuid() != 0 and os.environ.get("CI") != "true":
        pytest.skip("needs root, for a network namespace")
    isolated = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", 'ip link set lo up && "$@"', "sh"]
    child = start([*isolated, sys.executable, Path(__file__).with_name("cluster.py")])
    assert child.stdout.read() == "right twice\n" and child.wait() == 0


def test_write_and_close_return_before_the_peer_reads(transport):
    async def main():
        accepted = asyncio.Queue()
        async with listen("weft://127.0.0.1:0", accepted.put) as listener:
            near, data = await connect(listener.listen_address), np.arange(1 << 20)
            far = await accepted.get()
            assert near.local_address == far.peer_address
            for comm in (near, far, near):
                await comm.write({"small": to_serialize(data[:3]), "large": to_serialize(data)})
            assert np.array_equal((await near.read())["large"], data)
            await near.close()
            for _ in range(2):
                message = await far.read()
                assert np.array_equal(message["large"], data) and list(message["small"]) == [0, 1, 2]
            with pytest.raises(CommClosedError):
                await far.read()
            assert near.closed() and far.closed()
            with pytest.raises(RuntimeError, match="WEFT_ENCRYPT"):
                await listen("weft://127.0.0.1:0", accepted.put, require_encryption=True, ssl_context=None)

    asyncio.run(main())
