"""Has the Go prefill server of this folder fill some pages of a torch tensor.

kvcache prefill 127.0.0.1:7400 &
python decode.py 127.0.0.1:7400
"""

import queue
import struct
import sys

import torch

import weft

PREFILL, LAYER = 1, 2  # the ids of protocol.go
LAYERS, BLOCKS, PAGE = 8, 64, 16 << 10


def main(address: str) -> None:
    cache = torch.zeros(LAYERS, BLOCKS, PAGE // 8, dtype=torch.int64)
    blocks, request = torch.randperm(BLOCKS)[:12], 1
    pages = [((layer * BLOCKS + int(block)) * PAGE, PAGE) for layer in range(LAYERS) for block in blocks]
    arrived: queue.SimpleQueue[int] = queue.SimpleQueue()

    with weft.Worker() as w:
        w.handle(LAYER, lambda notice: arrived.put(notice.header[4]))
        # The server may write to these pages only, and only until the lease is closed.
        with w.register(cache).lease(pages, weft.WRITE) as lease:
            w.peer(address).call(PREFILL, header=struct.pack("<I", request) + lease.key, timeout=30)

        words = torch.arange(len(blocks) * PAGE // 8)
        for _ in range(LAYERS):
            layer = arrived.get(timeout=30)
            if not torch.equal(cache[layer, blocks].flatten(), (request + 1) << 32 | layer << 24 | words):  # cacheOf in pool.go
                sys.exit(f"layer {layer} is wrong")
    print(f"{len(pages)} pages checked")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: decode.py ADDRESS")
    main(sys.argv[1])
