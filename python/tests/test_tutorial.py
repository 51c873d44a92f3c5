import sys

from conftest import ROOT


def test_the_client_prints_what_the_page_shows(start, go_program):
    page = (ROOT / "docs/tutorial.md").read_text()
    shown = page.split("$ python examples/tutorial/client.py 127.0.0.1:7500\n")[1].split("```")[0]
    server = start([go_program("./examples/tutorial/server"), "127.0.0.1:0"])
    client = start([sys.executable, ROOT / "examples/tutorial/client.py", server.stdout.readline().split()[-1]])
    assert client.stdout.read() == shown and client.wait() == 0
