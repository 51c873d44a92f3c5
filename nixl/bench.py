"""Times NIXL's WEFT back end beside its UCX back end, through NIXL's Python API and between two processes.

Each setting gets a pair of processes for each round, and the rounds alternate. A transfer is made from prepared lists,
posted with a notification, polled until it is done, and released, one at a time, as an inference engine does it.
"""

import argparse
import json
import multiprocessing
import os
import re
import statistics
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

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
    tcp = {"UCX_TLS": "tcp,self"}
    segments = {"UCX_TCP_TX_SEG_SIZE": "256K", "UCX_TCP_RX_SEG_SIZE": "256K"}
    return [
        Setting("shm", "WEFT"),
        Setting("shm", "UCX default", thread=True),
        Setting("shm", "UCX sm", no_errors, shm),
        Setting("shm", "UCX sm thread", no_errors, shm, thread=True),
        Setting("shm", "UCX sm no-cma", no_errors, {"UCX_TLS": "posix,sysv,self"}),
        Setting("tcp", "WEFT", {"transports": "tcp"}),
        Setting("tcp", "UCX default", {}, tcp, thread=True),
        Setting("tcp", "UCX 256K", no_errors, tcp | segments),
        Setting("tcp", "UCX 256K thread", no_errors, tcp | segments, thread=True),
    ]


def start(name: str, setting: Setting) -> tuple[nixl_agent, NDArray[np.uint8]]:
    os.environ.update(setting.variables)
    agent = nixl_agent(name, nixl_agent_config(enable_prog_thread=setting.thread, backends=[]))
    agent.create_backend(setting.backend, setting.parameters)
    memory = np.ones(2 * POOL, np.uint8)
    base, layer = memory.ctypes.data, POOL // LAYERS
    agent.register_memory([(base, POOL, 0, ""), *((base + POOL + i * layer, layer, 0, "") for i in range(LAYERS))], "DRAM")
    return agent, memory


def serve(setting: Setting, pipe: Connection, pause: float) -> None:
    agent, memory = start("target", setting)
    pipe.send((agent.get_agent_metadata(), memory.ctypes.data))
    while b"stop" not in agent.get_new_notifs().get("initiator", ()):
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


def measure(setting: Setting, pipe: Connection, results: Connection, rows: list[str], seconds: float) -> None:
    agent, memory = start("initiator", setting)
    metadata, far_base = pipe.recv()
    agent.add_remote_agent(metadata)
    times = {}
    for row in rows:
        operation, shape = row.split("/")
        random = np.random.default_rng(1)
        sides = []
        for name, base in (("NIXL_INIT_AGENT", memory.ctypes.data), ("target", far_base)):
            offsets, length = layout(shape, random)
            sides.append(agent.prep_xfer_dlist(name, [(base + int(offset), length, 0) for offset in offsets], "DRAM"))
        indices, verb = np.arange(len(offsets), dtype=np.int32), operation.upper()
        for limit in (seconds / 4, seconds):  # The first pass warms up.
            count, began = 0, time.perf_counter()
            while count < 2 or time.perf_counter() - began < limit:
                handle = agent.make_prepped_xfer(verb, sides[0], indices, sides[1], indices, b"done")
                state = agent.transfer(handle)
                while state == "PROC":
                    state = agent.check_xfer_state(handle)
                agent.release_xfer_handle(handle)
                if state != "DONE":
                    raise RuntimeError(f"{row} failed with {setting.name}")
                count += 1
            times[row] = (time.perf_counter() - began) / count
    agent.send_notif("target", b"stop")
    results.send(times)
    while not pipe.poll():  # UCX may need progress to send that. The pipe closes when the target ends.
        agent.get_new_notifs()


def run(setting: Setting, rows: list[str], seconds: float, pause: float) -> dict[str, float]:
    context = multiprocessing.get_context("fork")
    near, far = context.Pipe()
    target = context.Process(target=serve, args=(setting, far, pause), daemon=True)
    target.start()
    far.close()
    results, sender = context.Pipe(duplex=False)
    initiator = context.Process(target=measure, args=(setting, near, sender, rows, seconds), daemon=True)
    initiator.start()
    sender.close()
    times: dict[str, float] = results.recv()
    initiator.join()
    target.join()
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="", help="a regular expression for rows such as read/pages and write/4KiB")
    parser.add_argument("--settings", default="", help="a regular expression for settings such as shm/WEFT and tcp/UCX 256K")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.04, help="for each row in a round")
    parser.add_argument("--pause", type=float, default=0, help="the seconds that the target sleeps between looks at its notifications")
    parser.add_argument("--json", help="a file for every time that was measured")
    options = parser.parse_args()
    os.environ.setdefault("NIXL_LOG_LEVEL", "WARN")
    rows = [row for shape in SHAPES for row in (f"read/{shape}", f"write/{shape}") if re.search(options.rows, row)]
    chosen = [s for s in settings() if re.search(options.settings, f"{s.link}/{s.name}")]
    times: dict[str, dict[str, list[float]]] = {}
    for _ in range(options.rounds):
        for setting in chosen:
            for row, seconds in run(setting, rows, options.seconds, options.pause).items():
                times.setdefault(f"{setting.link}/{row}", {}).setdefault(setting.name, []).append(seconds)
    if options.json:
        with open(options.json, "w") as file:
            json.dump(times, file)
    print("| Row | WEFT, µs | UCX, µs | UCX's best setting | Ratio | Spread |\n|---|--:|--:|---|--:|---|")
    for row, by_setting in times.items():
        ours = by_setting.pop("WEFT", None)
        if not ours or not by_setting:
            parser.error("--settings must choose WEFT and a setting of UCX on each link")
        best, theirs = min(by_setting.items(), key=lambda item: statistics.median(item[1]))
        ratios = [ucx / weft for ucx, weft in zip(theirs, ours, strict=True)]
        print(
            f"| {row} | {statistics.median(ours) * 1e6:,.1f} | {statistics.median(theirs) * 1e6:,.1f} | {best.removeprefix('UCX ')} "
            f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
        )


if __name__ == "__main__":
    main()
