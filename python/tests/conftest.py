"""The tests run against the installed package. They build the Go peer, unless WEFTTEST_PEER names it."""

import faulthandler
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import weft

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(autouse=True)
def no_hang():
    faulthandler.dump_traceback_later(180, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture(params=["shm", "tcp"])
def transport(request, monkeypatch):
    monkeypatch.setenv("WEFT_TRANSPORTS", request.param)
    return request.param


@pytest.fixture
def start():
    """Starts a process that the test's end kills. A string is Python, with weft and sys imported."""
    started = []

    def start(command, *args, **options):
        if isinstance(command, str):
            command = [sys.executable, "-u", "-c", "import sys, weft\n" + textwrap.dedent(command)]
        started.append(subprocess.Popen([*command, *args], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **options))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(scope="session")
def go_program(tmp_path_factory):
    def build(package):
        path = tmp_path_factory.mktemp("go") / "program"
        subprocess.run(["go", "build", "-o", path, package], cwd=ROOT, check=True)
        return path

    return build


@pytest.fixture(scope="session")
def go_peer(go_program):
    return os.environ.get("WEFTTEST_PEER") or go_program("./tests/bindings/peer")


@pytest.fixture(params=["go", "blocking", "aio"])
def peer(request, transport, start, go_peer):
    """A process that behaves as tests/bindings/peer does."""
    process = start([go_peer] if request.param == "go" else [sys.executable, "-u", Path(__file__).with_name("peer.py"), request.param])
    process.address = process.stdout.readline().strip()
    return process


@pytest.fixture
def w(transport):
    with weft.Worker() as worker:
        yield worker


@pytest.fixture
def pair(w):
    """Two ends in this process. The first is w's."""
    with weft.Worker() as other, other.listen("127.0.0.1:0") as listener:
        yield w.dial(listener.address), listener.accept(), other
