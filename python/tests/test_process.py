"""Weft beside what a process does on its own."""

import os
import signal
import subprocess
import sys
import time

import pytest
from conftest import ROOT

import weft

WAITS = {
    "recv": "e.recv_into(1, bytearray(1))",
    "send": "e.send(1, bytes(1 << 20), sync=True)",
    "accept": "w.listen('127.0.0.1:0').accept()",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c(w, start, wait):
    listener = w.listen("127.0.0.1:0")
    code = f"""
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        w = weft.Worker()
        e = w.dial(sys.argv[1])
        try:
            e.send(2, b"")
            {WAITS[wait]}
        except KeyboardInterrupt:
            e.send(3, b"still usable")
    """
    child = start(code, listener.address)
    e = listener.accept()
    e.recv(2)
    time.sleep(0.05)
    child.send_signal(signal.SIGINT)
    assert e.recv(3) == b"still usable" and child.wait() == 0


def test_fork(w, start):
    listener = w.listen("127.0.0.1:0")
    code = """
        import os, warnings
        warnings.simplefilter("ignore")
        if os.fork() == 0:  # Importing alone forbids nothing.
            weft.Worker().close()
            sys.exit()
        assert os.wait()[1] == 0
        e = weft.Worker().dial(sys.argv[1])
        if os.fork() == 0:
            for use in (lambda: e.send(1, b""), weft.Worker):
                try:
                    use()
                except weft.Error as error:
                    print(error)
            sys.exit(sys.stdin.read() or 0)
        e.recv(1)
    """
    child = start(code, listener.address)
    e = listener.accept()
    assert "forked" in child.stdout.readline() and "forked" in child.stdout.readline()
    child.kill()
    with pytest.raises(weft.PeerLost):  # though the grandchild lives
        e.wait_closed(timeout=15)


def test_exit_with_requests_unfinished(w, start):
    listener = w.listen("127.0.0.1:0")
    code = """
        import asyncio, threading
        w = weft.Worker()
        w.handle(1, print)
        e = w.dial(sys.argv[1])
        view = memoryview(w.alloc(4096))

        def wait():
            try:
                e.recv_into(1, view)
            except weft.Closed:
                pass

        async def main():
            await weft.aio.Worker().recv_into(1, bytearray(1))

        threading.Thread(target=wait, daemon=True).start()
        threading.Thread(target=asyncio.run, args=[main()], daemon=True).start()
        threading.Event().wait(0.2)
        e.send(2, b"delivered")
    """
    child = start(code, listener.address, stderr=subprocess.PIPE)
    assert child.wait() == 0, child.stderr.read()
    assert listener.accept().recv(2) == b"delivered"


def test_cuda_memory_on_the_stand_in(transport, start, go_peer, tmp_path):
    include = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "weft/cuda/targets/x86_64-linux/include")
    if not os.path.isdir(include) and os.environ.get("CI") != "true":
        pytest.skip("needs cuda.h, which .ci/steps/python installs")
    source = ROOT / "tests/gpu/testdata/standin.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-I", include, "-o", tmp_path / "libcuda.so.1", source], check=True
    )
    code = """
        import ctypes, struct

        class Tensor:  # of bytes on device 0, as torch would export one
            def __init__(self, address, size):
                self.shape = ctypes.c_int64(size)
                fields = struct.pack("PiiiBBHPPQPP", address, 2, 0, 1, 1, 8, 1, ctypes.addressof(self.shape), 0, 0, 0, 0)
                self.fields = ctypes.create_string_buffer(fields)

            def __dlpack__(self):
                new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
                return new(("PyCapsule_New", ctypes.pythonapi))(self.fields, b"dltensor", None)

        with weft.Worker() as w:
            e, region = w.dial(sys.argv[1]), w.alloc(4096, cuda_device=0)
            e.call_message(1, b"hello").read_into(Tensor(region.address + 100, 5))
            part = w.register(Tensor(region.address + 100, 5))
            print(e.call(1, region.spans([(100, 5)])), e.call(1, part.spans([(1, 2)])), e.call(1, Tensor(region.address + 103, 2)))
    """
    child = start(code, start([go_peer]).stdout.readline().strip(), env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert child.stdout.read() == "b'hello' b'el' b'lo'\n" and child.wait() == 0


def test_the_example(start, go_program):
    server = start([go_program("./examples/kvcache"), "prefill", "127.0.0.1:0"])
    client = start([sys.executable, ROOT / "examples/kvcache/decode.py", server.stdout.readline().strip()])
    assert "96 pages checked" in client.stdout.read() and client.wait() == 0
