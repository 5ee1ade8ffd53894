"""Policy files as people write them, and as an export does."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from networking_fastsg.client.policy import reading, writing
from networking_fastsg.client.policy.model import FileError, Rule

ETC = Path(__file__).parents[2] / "etc"
EXAMPLE = (ETC / "policy.yaml").read_text()


def with_rule(rule):
    return f"groups:\n  - name: a\n    scope: cloud\n    rules:\n      - {{{rule}}}\n"


def exported(content):
    return writing.Writer(reading.parse(content), {}).export()


def test_the_schema_has_the_readers_keys_and_takes_the_example_and_its_export():
    schema = json.loads((ETC / "policy.schema.json").read_text())
    keys = {name: tuple(it["properties"]) for name, it in schema["definitions"].items()}
    assert tuple(schema["properties"]) == reading.FILE_KEYS
    assert keys == {
        "address_group": reading.LIST_KEYS,
        "group": reading.GROUP_KEYS,
        "rule": reading.RULE_KEYS,
    }
    export = exported(EXAMPLE.encode())
    for text in (EXAMPLE, export):
        jsonschema.validate(yaml.safe_load(text), schema)
    assert exported(export.encode()) == export
    assert "      - {direction: egress, protocol: tcp, port: 25, description: SMTP}\n" in export


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_means_the_same(encoding):
    assert exported(EXAMPLE.replace("\n", "\r\n").encode(encoding)) == exported(EXAMPLE.encode())


def test_what_yaml_would_convert_stays_text():
    text = "groups:\n- {name: no, description: 22:22, scope: cloud, exempt_projects: [0123, 1e3]}"
    for content in (text.encode(), exported(text.encode()).encode()):
        [group] = reading.parse(content).groups.values()
        assert (group.name, group.description, group.exempt) == ("no", "22:22", {"0123", "1e3"})


@pytest.mark.parametrize(
    ("rule", "meant"),
    [
        ("protocol: TCP, port: 8000-8100", [(4, 6, 8000, 8100), (6, 6, 8000, 8100)]),
        ("protocol: icmp", [(4, 1), (6, 58)]),
        ("protocol: icmp, icmp_type: 0, ip_version: 4", [(4, 1, 0)]),
        ("protocol: 17, port: 1-65535, cidr: '::/0'", [(6, 17)]),
        ("cidr: 192.0.2.7", [(4, None, None, None, "192.0.2.7/32")]),
    ],
)
def test_a_rule_means_one_for_each_of_its_ip_versions(rule, meant):
    content = with_rule(f"direction: egress, {rule}").encode()
    for read in (content, exported(content).encode()):
        [group] = reading.parse(read).groups.values()
        assert list(group.rules) == [Rule("egress", *it) for it in meant]


BAD_RULES = {
    "protocol: tcp, port: 22:22": "a range like 8000-8100",
    "protocol: tcp, port: 010": "without a leading 0",
    "protocol: tcp, port: 80,443": "unknown key '443'",
    "protocol: tcp, port: 90-80": "runs backwards",
    "protocol: tcp, port: 65536": "from 1 to 65535",
    "protocol: tcp, port: ": "port has no value",
    "protocol: tcp, ports: 80": "Did you mean port?",
    "port: 80": "needs the protocol",
    "protocol: smtp": "not one of any, icmp",
    "protocol: icmp, icmp_type: 8": "needs an ip_version",
    "cidr: 10.0.0.5/24": "host bits",
    "cidr: 010.0.0.1": "not an address",
    "cidr: 10.0.0.0/8, ip_version: 6": "not of one IP version",
    "cidr: null": "has no value",
    "cidr: 10.0.0.0/8, group: a": "only one of",
    "address_group: absent": "not among the file's",
    "direction: ingress": "already on line 5",
    "protocol: !!int 6": "has the tag",
}
GROUP = "groups:\n- name: a\n  scope: cloud\n"
BAD_FILES = [
    *((with_rule(f"direction: egress, {it}"), 5, cause) for it, cause in BAD_RULES.items()),
    *((it, 1, "the file is empty") for it in ("", "# nothing\n", "---\n")),
    ("groups:\n", 1, "must be a list"),
    ("address_groups: {}\n", 1, "lacks the key groups"),
    (f"{GROUP}  stateful: no\n", 4, "not one of true, false"),
    (f"{GROUP}  action: deny\n", 4, "needs a priority"),
    (f"{GROUP}\tmode: audit\n", 4, "not YAML"),
    (f"{GROUP}  description:\u00a0a\n  mode: audit\n", 4, "no-break space"),
    (f"{GROUP}\u00a0 rules:\n  - {{}}\n  mode: audit\n", 4, "no-break space"),
    (f"{GROUP}---\n{GROUP}", 4, "not YAML"),
    (f"{GROUP}  <<: {{mode: audit}}\n", 4, "unknown key '<<'"),
    (f"{GROUP}- {{name: a, scope: none}}\n", 4, "already on line 2"),
    (f"{GROUP}- {{name: b, scope: none, priority: 1}}\n", 4, "must stand above it"),
    (f"{GROUP}address_groups:\n  x: {{}}\n", 5, "either addresses or"),
    (f"{GROUP}  description: \udce9t\udce9\n", 4, "not text in UTF-8"),
    pytest.param("[" * 100_000, 1, "nested too deeply", id="deep"),
]


@pytest.mark.parametrize(("text", "line", "cause"), BAD_FILES)
def test_an_error_has_the_line_and_the_cause(text, line, cause):
    with pytest.raises(FileError) as raised:
        reading.parse(text.encode(errors="surrogateescape"))
    assert str(raised.value).startswith(f"{line}: ")
    assert cause in str(raised.value)
