"""Times NIXL's WEFT back end beside its UCX back end, through NIXL's Python API and between two processes.

Each setting has a pair of processes, which are stopped except for their turns. Turns are short and alternate, since a
host's speed drifts. A transfer is made from prepared lists, posted with a notification, polled until it is done, and
released, one at a time, as an inference engine does it.
"""

import argparse
import itertools
import json
import mmap
import multiprocessing
import os
import re
import signal
import statistics
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
from nixl._api import nixl_agent, nixl_agent_config
from numpy.typing import NDArray

KIB = 1 << 10
MIB = 1 << 20
POOL = 80 * MIB  # in one registration, and again in LAYERS of them
LAYERS = 80
PAGE = 16 * KIB
PAGES = 2000
SIZES = [4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 4 * MIB, 32 * MIB]
SHAPES = ["pages", "layers", *(f"{size // KIB}KiB" for size in SIZES)]


@dataclass(frozen=True)
class Setting:
    link: str
    name: str
    parameters: dict[str, str] = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    thread: bool = False

    @property
    def backend(self) -> str:
        return self.name.split()[0]


def settings() -> list[Setting]:
    no_errors = {"ucx_error_handling_mode": "none"}
    shm = {"UCX_TLS": "sm,self"}
    ring = {"UCX_TLS": "posix,sysv,self"}
    tcp = {"UCX_TLS": "tcp,self"}
    segments = {"UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K"}
    return [
        Setting("shm", "WEFT"),
        Setting("shm", "UCX default", thread=True),
        Setting("shm", "UCX sm", no_errors, shm),
        Setting("shm", "UCX sm thread", no_errors, shm, thread=True),
        Setting("shm", "UCX sm no-cma", no_errors, ring),
        Setting("shm", "UCX sm no-cma thread", no_errors, ring, thread=True),
        Setting("tcp", "WEFT", {"transports": "tcp"}),
        Setting("tcp", "UCX default", {}, tcp, thread=True),
        Setting("tcp", "UCX 256K", no_errors, tcp | segments),
        Setting("tcp", "UCX 256K thread", no_errors, tcp | segments, thread=True),
    ]


def start(name: str, setting: Setting) -> tuple[nixl_agent, NDArray[np.uint8]]:
    os.environ.update(setting.variables)
    agent = nixl_agent(name, nixl_agent_config(enable_prog_thread=setting.thread, backends=[]))
    agent.create_backend(setting.backend, setting.parameters)
    # NumPy would ask for huge pages, which the system gives to some of the processes and not to others.
    memory = np.frombuffer(mmap.mmap(-1, 2 * POOL, mmap.MAP_PRIVATE), np.uint8)
    memory[:] = 1
    base, layer = memory.ctypes.data, POOL // LAYERS
    agent.register_memory([(base, POOL, 0, ""), *((base + POOL + i * layer, layer, 0, "") for i in range(LAYERS))], "DRAM")
    return agent, memory


def keep_to(index: int) -> None:
    """Keeps this thread alone on one processor, so that the two sides never share one after a stop."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[index]])


def serve(setting: Setting, pipe: Connection, pause: float) -> None:
    agent, memory = start("target", setting)
    pipe.send((agent.get_agent_metadata(), memory.ctypes.data))
    keep_to(-1)
    while True:
        agent.get_new_notifs()
        if pause:
            time.sleep(pause)


def layout(shape: str, random: np.random.Generator) -> tuple[NDArray[np.int64], int]:
    """Returns the offsets of one side's pieces, and their length."""
    if shape == "pages":
        return random.permutation(POOL // PAGE)[:PAGES] * PAGE, PAGE
    if shape == "layers":
        blocks = random.permutation(POOL // LAYERS // PAGE)[: PAGES // LAYERS] * PAGE
        return np.concatenate([POOL + i * (POOL // LAYERS) + blocks for i in range(LAYERS)]), PAGE
    return np.zeros(1, np.int64), int(shape.removesuffix("KiB")) * KIB


def measure(setting: Setting, pipe: Connection, orders: Connection, seconds: float) -> None:
    agent, memory = start("initiator", setting)
    metadata, far_base = pipe.recv()
    agent.add_remote_agent(metadata)
    keep_to(0)
    while True:
        row = orders.recv()
        verb, shape = row.upper().split("/")[0], row.split("/")[1]
        random = np.random.default_rng(1)
        (local_offsets, length), (far_offsets, _) = layout(shape, random), layout(shape, random)
        sides = [
            agent.prep_xfer_dlist(name, [(base + int(offset), length, 0) for offset in offsets], "DRAM")
            for name, base, offsets in (("NIXL_INIT_AGENT", memory.ctypes.data, local_offsets), ("target", far_base, far_offsets))
        ]
        indices = np.arange(len(local_offsets), dtype=np.int32)
        if verb == "READ":
            memory[local_offsets] = memory[local_offsets + length - 1] = 0
        for limit in (seconds / 3, seconds):  # The first pass warms up.
            count, began = 0, time.perf_counter()
            while count == 0 or time.perf_counter() - began < limit:
                handle = agent.make_prepped_xfer(verb, sides[0], indices, sides[1], indices, b"done")
                state = agent.transfer(handle)
                while state == "PROC":
                    state = agent.check_xfer_state(handle)
                agent.release_xfer_handle(handle)
                if state != "DONE":
                    raise RuntimeError(f"{row} failed with {setting.name}")
                count += 1
            each = (time.perf_counter() - began) / count
        if not (memory[local_offsets].all() and memory[local_offsets + length - 1].all()):
            raise RuntimeError(f"{row} left pieces out with {setting.name}")
        for side in sides:
            agent.release_dlist_handle(side)
        orders.send(each)


class Pair:
    def __init__(self, setting: Setting, seconds: float, pause: float) -> None:
        context = multiprocessing.get_context("fork")
        near, far = context.Pipe()
        self.target = context.Process(target=serve, args=(setting, far, pause))
        self.target.start()
        far.close()
        self.orders, theirs = context.Pipe()
        self.initiator = context.Process(target=measure, args=(setting, near, theirs, seconds))
        self.initiator.start()
        theirs.close()

    def time(self, row: str) -> float:
        """Returns the seconds that one transfer takes."""
        self.signal(signal.SIGCONT)
        self.orders.send(row)
        seconds: float = self.orders.recv()
        self.signal(signal.SIGSTOP)
        return seconds

    def signal(self, number: int) -> None:
        for process in (self.target, self.initiator):
            if process.pid:
                os.kill(process.pid, number)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression for rows such as read/pages and write/4KiB")
    parser.add_argument("--settings", default="", help="a regular expression for settings such as shm/WEFT and tcp/UCX 256K")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.05, help="the length of a turn")
    parser.add_argument("--pause", type=float, default=0, help="the seconds that the target sleeps between looks at its notifications")
    parser.add_argument("--json", help="a file for every time that was measured")
    options = parser.parse_args()
    os.environ.setdefault("NIXL_LOG_LEVEL", "WARN")
    rows = [row for shape in SHAPES for row in (f"read/{shape}", f"write/{shape}") if re.search(options.rows, row)]
    chosen = [s for s in settings() if re.search(options.settings, f"{s.link}/{s.name}")]
    if any(s.link == "tcp" for s in chosen) and Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip() != "reno":
        parser.error("Weft picks Reno on loopback, so UCX must too: use a network namespace with net.ipv4.tcp_congestion_control=reno")
    times: dict[str, dict[str, list[float]]] = {}
    pairs = []
    try:
        for setting in chosen:
            pairs.append(Pair(setting, options.seconds, options.pause))
            pairs[-1].time(rows[0])
        for _, row in itertools.product(range(options.rounds), rows):
            for setting, pair in zip(chosen, pairs, strict=True):
                times.setdefault(f"{setting.link}/{row}", {}).setdefault(setting.name, []).append(pair.time(row))
    finally:
        for process in multiprocessing.active_children():
            process.kill()
    if options.json:
        with open(options.json, "w") as file:
            json.dump(times, file)
    print("| Row | WEFT, µs | UCX, µs | UCX's best setting | Ratio | Spread |\n|---|--:|--:|---|--:|---|")
    for row, by_setting in sorted(times.items(), key=lambda item: item[0].split("/")[0]):
        ours = by_setting.pop("WEFT", None)
        if not ours or not by_setting:
            parser.error("--settings must choose WEFT and a setting of UCX on each link")
        paired = {name: [ucx / weft for ucx, weft in zip(turns, ours, strict=True)] for name, turns in by_setting.items()}
        best, ratios = min(paired.items(), key=lambda item: statistics.median(item[1]))
        theirs = by_setting[best]
        print(
            f"| {row} | {statistics.median(ours) * 1e6:,.1f} | {statistics.median(theirs) * 1e6:,.1f} | {best.removeprefix('UCX ')} "
            f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
        )


if __name__ == "__main__":
    main()
