"""The control socket and the command's errors, on sockets in a folder of the test's own."""

import json
import pathlib
import socket
import stat
import subprocess
import sys
import tempfile

import pytest

from networking_fastsg.agent.control import server
from networking_fastsg.ctl.main import main

COMMANDS = {"verify": lambda _: {"differences": 0}, "status": lambda _: 1 / 0}
NOBODY = 65534


@pytest.fixture
def path():
    """Short enough for a socket, and in a folder that every user may enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        pathlib.Path(folder).chmod(0o755)
        yield pathlib.Path(folder, "fastsg.sock")


def fails(capsys, path, *arguments):
    assert main(["--socket", str(path), *arguments]) == 2
    printed, error = capsys.readouterr()
    assert (printed, error.count("\n")) == ("", 1)
    return error


def test_another_user_cannot_open_the_socket(path):
    def verify_as_nobody():
        script = (
            # Nobody may be unable to read Python's own library, which argparse imports from late.
            "import locale, os, shutil, sys; from networking_fastsg.ctl.main import main;"
            f"os.setuid({NOBODY}); sys.exit(main())"
        )
        command = [sys.executable, "-c", script, "verify", "--socket", path]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    server.serve(str(path), COMMANDS)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    refused = verify_as_nobody()
    assert refused.stderr == f"fastsg-ctl: only root and the agent's user may open {path}\n"
    path.chmod(0o666)
    assert verify_as_nobody().returncode == 0


def test_a_dead_agents_socket_is_replaced_and_a_live_ones_is_not(capsys, path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    assert "no agent listens" in fails(capsys, path, "verify")
    server.serve(str(path), COMMANDS)
    with pytest.raises(OSError, match="in use"):
        server.serve(str(path), {})
    assert main(["--socket", str(path), "verify"]) == 0


def test_the_sockets_folder_is_made(path):
    path = path.parent / "lib/neutron" / path.name
    server.serve(str(path), COMMANDS)
    assert main(["--socket", str(path), "verify"]) == 0


def test_a_file_in_the_sockets_place_is_kept(path):
    path.write_text("precious")
    with pytest.raises(OSError, match="in use"):
        server.serve(str(path), COMMANDS)
    assert path.read_text() == "precious"


@pytest.mark.parametrize("line", [b"", b"\xff", b"[]", b'{"command": 1}', b"{}", b"[" * 4096])
def test_a_bad_request_gets_an_error_while_another_client_is_silent(path, line):
    server.serve(str(path), COMMANDS)
    with socket.socket(socket.AF_UNIX) as silent, socket.socket(socket.AF_UNIX) as client:
        silent.connect(str(path))
        client.connect(str(path))
        client.sendall((line + b"\n")[:4096])
        assert json.loads(client.makefile().readline()).keys() == {"error"}


def test_errors_take_one_line(capsys, path):
    assert "no agent listens" in fails(capsys, path, "status")
    assert "--peer" in fails(capsys, path, "explain", "port", "--protocol", "tcp")
    assert "'nan' is not a time" in fails(capsys, path, "resync", "--wait", "nan")
    assert "invalid choice" in fails(capsys, path, "restart")
    server.serve(str(path), COMMANDS)
    assert "no command 'resync'" in fails(capsys, path, "resync")
    assert "ZeroDivisionError" in fails(capsys, path, "status")


def test_an_agent_that_hangs_is_given_up(capsys, path):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(path))
        hung.listen()
        assert "has not answered" in fails(capsys, path, "status", "--timeout", "0.1")


def test_the_command_imports_nothing_slow():
    script = "import sys, networking_fastsg.ctl.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120).split()
    assert "networking_fastsg.ctl.main" in loaded
    assert not [name for name in loaded if name.startswith(("neutron", "oslo", "os_ken"))]
