"""Calls the server of the tutorial. Usage: client.py ADDRESS"""

import sys

import weft

SHOUT, SHOUT_PAGES = 1, 2

with weft.Worker() as w:
    e = w.dial(sys.argv[1], timeout=30)
    print(e.call(SHOUT, b"hello from python", timeout=30).decode())

    memory = bytearray(b"one two three")
    with w.register(memory).lease([(4, 3)], weft.READ | weft.WRITE) as lease:
        e.call(SHOUT_PAGES, header=lease.key, timeout=30)
    print(memory.decode())
