"""`up --example --dashboard`, as the manual shows it. tests/system/keystone has the pages."""

import re
import subprocess
import sys

import pytest
import requests

from networking_fastsg.sandbox import Cloud
from networking_fastsg.sandbox.machine import processes

SANDBOX = sys.executable, "-m", "networking_fastsg.sandbox"


@pytest.fixture
def name():
    name = Cloud().site.name
    yield name
    subprocess.run([*SANDBOX, "down", "--name", name], check=True)
    assert not processes.labelled(f"{name}/")


def logged_in(address, user, password):
    session = requests.Session()
    session.trust_env = False
    session.get(url := f"{address}/auth/login/")
    token = session.cookies["csrftoken"]
    form = {"username": user, "password": password, "region": "default"}
    session.post(url, form | {"csrfmiddlewaretoken": token})
    return session


@pytest.mark.long
@pytest.mark.by_hand
def test_the_printed_logins_lead_to_the_example(name):
    command = [*SANDBOX, "up", "--example", "--dashboard", "--name", name]
    said = subprocess.run(command, capture_output=True, text=True, check=True, timeout=900).stderr
    [address] = re.findall(r"Horizon is at (http://127\.0\.0\.1:\d+)", said)
    [password] = re.findall(r"as admin or as the tenant demo, with the password (\w+)", said)
    panel = logged_in(address, "admin", password).get(f"{address}/admin/provider_firewall/").text
    assert re.search("no-telnet.*no-mail", panel, re.DOTALL)
    tenant = logged_in(address, "demo", password)
    assert "example" in tenant.get(f"{address}/project/networks/").text
    assert "no-mail" not in tenant.get(f"{address}/admin/provider_firewall/").text
