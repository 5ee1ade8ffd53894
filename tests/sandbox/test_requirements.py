import importlib.util
import os
import shutil

import pytest

from networking_fastsg.sandbox import SandboxError, stack
from networking_fastsg.sandbox.machine.site import Site
from networking_fastsg.sandbox.main import main
from networking_fastsg.sandbox.qemu import emulator, emulator_image


def refusal(capsys: pytest.CaptureFixture[str], name: str = "refused") -> str:
    assert main(["up", "--name", name]) == 1
    assert not Site("refused").folder.exists()
    [line] = capsys.readouterr().err.splitlines()
    return line


def test_root_is_named(monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert "needs root" in refusal(capsys)


def test_everything_missing_is_named_at_once(monkeypatch, capsys):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(shutil, "which", lambda name: name not in ("ovs-vswitchd", "mariadbd"))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "gunicorn")
    line = refusal(capsys)
    assert "apt-get install mariadb-server openvswitch-switch" in line
    assert "gunicorn (pip install 'networking-fastsg[sandbox]')" in line


def test_the_emulators_packages_are_named_where_the_kernel_has_no_module(monkeypatch, capsys):
    monkeypatch.setenv(stack.DATAPATH_VARIABLE, "kernel")
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(emulator, "is_needed", lambda: True)
    monkeypatch.setattr(shutil, "which", lambda name: name not in ("qemu-system-x86_64", "socat"))
    assert "apt-get install qemu-system-x86 socat" in refusal(capsys)


def test_a_kernel_that_apt_does_not_know_is_named_and_leaves_no_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(emulator_image, "CACHE_DIR", tmp_path)
    monkeypatch.setattr(emulator_image, "_PACKAGE", "linux-image-nonesuch")
    with pytest.raises(SandboxError, match=r"(?s)could not be downloaded.*linux-image-nonesuch"):
        emulator_image.kernel()
    assert not list(tmp_path.iterdir())


def test_a_name_that_could_match_other_clouds_is_refused(capsys):
    assert "a cloud's name" in refusal(capsys, name="a-*")
