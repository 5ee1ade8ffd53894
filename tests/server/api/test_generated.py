"""Seeded odd requests get no 500, and a success is stored whole.

Each changes only what is ours: our attributes, filters and routes. Set FASTSG_SEED to try others.
"""

import concurrent.futures
import itertools
import json
import os
import random
import uuid
from urllib.parse import quote, urlencode

import pytest
import requests

from tests.fixtures.interleaving import interleave
from tests.fixtures.rest import new_project, scopes_removed

SEED = int(os.environ.get("FASTSG_SEED", "1"))
GROUP = "security_group"
CLASS, SCOPE, EXEMPT = "provider_class", "provider_scope", "provider_exempt_projects"
BY_SCOPE = "provider_security_groups"
DEFAULTS = {CLASS: "tenant", SCOPE: "none", EXEMPT: []}
RANKING = [f"provider_{it}" for it in ("action", "priority", "mode", "ports")]
PORT_CHANGES = ["provider_ports_add", "provider_ports_remove"]
OURS = [*DEFAULTS, BY_SCOPE, *RANKING, *PORT_CHANGES, "provider_priority_groups"]

ODD_TEXT = [
    *("", " ", "Provider", "provider ", "CLOUD", "clöud", "none\n", "\0", "😀", "%s", "%(x)d"),
    *("'; --", "a,b", "-1", "0", "null", "x" * 65, "x" * 300),
]
ODD_VALUES = [
    *ODD_TEXT,
    *("\ud800", "x" * 100_000, None, True, False, 0, -1, 10**40, 1.5, float("nan")),
    *([], {}, [[]], [{}], [None], [1], ["provider"], {"provider": "cloud"}, ["a", ["b"]]),
    *([text] for text in [*ODD_TEXT, "\ud800"]),
    ["a", "A"],
    [f"p{number}" for number in range(1_001)],
]
GOOD_VALUES = {
    CLASS: ["provider", "provider", "provider", "tenant"],
    SCOPE: ["none", "project", "cloud"],
    EXEMPT: [
        [],
        ["a"],
        ["A"],
        ["b", "a", "b"],
        ["B", "c"],
        ["a-b", "a_b", "a.b"],
        ["x" * 64],
        None,
    ],
    BY_SCOPE: [[]],
}


class Exchanges:
    """Sends requests, and notes every answer that blames the server."""

    def __init__(self):
        self.faults, self.statuses = [], set()

    def send(self, caller, method, path, body=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        headers = {"X-Auth-Token": caller.token, "Content-Type": "application/json"} | headers
        reply = requests.request(
            method, f"{caller.url}/v2.0/{path}", data=data, headers=headers, timeout=300
        )
        self.statuses.add(reply.status_code)
        if reply.status_code >= 500:
            del headers["X-Auth-Token"]
            self.faults.append(
                f"{method} {path[:300]} {data!r:.200} {headers} as {caller.roles[0]}"
            )
        return reply


@pytest.fixture
def rng(request):
    return random.Random(f"{SEED} {request.node.name}")


@pytest.fixture
def exchanges():
    made = Exchanges()
    yield made
    assert not made.faults, "\n".join(made.faults)


@pytest.fixture
def scoped(admin):
    with scopes_removed(admin) as make:
        yield make


def settings(group):
    return {name: group[name] for name in DEFAULTS}


def after(before, change):
    """What a group is if the change is accepted."""
    wanted = before | change
    exempt = sorted(set(wanted[EXEMPT] or ()))
    is_demoted = wanted[CLASS] == "tenant" and EXEMPT not in change
    return wanted | {EXEMPT: [] if is_demoted else exempt}


def some_change(rng, odd=0.0):
    names = rng.sample(list(DEFAULTS), rng.randint(1, 3))
    return {it: rng.choice(ODD_VALUES if rng.random() < odd else GOOD_VALUES[it]) for it in names}


def test_a_write_is_stored_whole_or_not_at_all(admin, scoped, rng, exchanges):
    group = scoped("project")
    path, stored = f"security-groups/{group['id']}", settings(group)
    changes = [{name: value} for name in DEFAULTS for value in ODD_VALUES]
    changes += [some_change(rng, odd=0.1) for _ in range(40)]
    changes.append({CLASS: "provider", EXEMPT: [f"p{number}" for number in range(1_000)]})
    for change in changes:
        reply = exchanges.send(admin, "PUT", path, {GROUP: change})
        if reply.ok:
            stored = after(stored, change)
            assert settings(reply.json()[GROUP]) == stored, change
        if reply.ok or len(change) > 1:
            assert settings(admin.show(GROUP, group["id"])) == stored, change

    expected = {it["id"]: settings(it) for it in admin.find(GROUP, project_id=admin.project)}
    for _ in range(30):
        items = [{CLASS: "provider"} | some_change(rng, 0.1) for _ in range(rng.randint(1, 3))]
        reply = exchanges.send(admin, "POST", "security-groups", {f"{GROUP}s": items})
        for item, made in zip(items, reply.json()[f"{GROUP}s"], strict=True) if reply.ok else ():
            expected[made["id"]] = after(DEFAULTS, item)
            assert settings(made) == expected[made["id"]]
    assert {
        it["id"]: settings(it) for it in admin.find(GROUP, project_id=admin.project)
    } == expected
    assert exchanges.statuses >= {200, 201, 400}


def test_an_odd_rank_or_list_of_ports_is_refused_or_stored(admin, scoped, rng, exchanges):
    group = scoped("ports", provider_priority=7)
    stored = {name: group[name] for name in RANKING}
    for name in (*RANKING, *PORT_CHANGES):
        for value in rng.sample(ODD_VALUES, 25):
            path = f"security-groups/{group['id']}"
            if exchanges.send(admin, "PUT", path, {GROUP: {name: value}}).ok and name in stored:
                is_priority = name == "provider_priority"
                stored[name] = (None if value in (None, "") else int(value)) if is_priority else []
        assert admin.show(GROUP, group["id"]).items() >= stored.items()
    assert exchanges.statuses >= {200, 400}


def test_what_we_count_may_be_of_any_shape(admin, tenant, rng, exchanges):
    """Such requests reach our counting before Neutron has validated them."""
    group, port = tenant.create_group(), tenant.create_member()
    rule = {
        "security_group_id": group["id"],
        "direction": "ingress",
        "remote_group_id": group["id"],
    }
    for kind, item, names in (
        ("security_group_rule", rule, [*rule, CLASS]),
        ("port", {"network_id": port["network_id"]}, ["security_groups", BY_SCOPE]),
        ("address_group", {}, ["addresses"]),
    ):
        path = f"{kind}s".replace("_", "-")
        for name, value in itertools.product(names, ODD_VALUES):
            if rng.random() < 0.3:
                # The first item is one that Neutron refuses, so its own faults stay out of reach.
                items = [{"unknown": 1}, item | {name: value}]
                assert not exchanges.send(tenant, "POST", path, {f"{kind}s": items}).ok
        for value in ("x", 1, None, {}, [1], [[]], [None], [{kind: 1}], {"a": {}}):
            assert not exchanges.send(tenant, "POST", path, {f"{kind}s": value}).ok
    for value in rng.sample(ODD_VALUES, 5):
        assert not exchanges.send(
            admin, "PUT", f"ports/{port['id']}", {"port": {BY_SCOPE: value}}
        ).ok


def some_query(rng, ids):
    def one():
        name = rng.choice([*OURS, CLASS, SCOPE, "id", "security_group_id", "fields", "fields"])
        if name == "fields":
            return [(name, rng.choice([*OURS, "id", "name", "shared", "nonsense", ""]))]
        good = ids if name.endswith("id") else GOOD_VALUES.get(name, ["deny", "1", *ids])
        return [(name, rng.choice(ODD_TEXT if rng.random() < 0.15 else good) or "")]

    def paging():
        marker = rng.choice([*ids, *ids, str(uuid.uuid4()), "x"])
        return rng.choice(
            [
                [("limit", rng.choice(["1", "2", "2", "0", "-1", "x"]))],
                [
                    ("limit", "2"),
                    ("marker", marker),
                    ("page_reverse", rng.choice(["True", "False"])),
                ],
                [("sort_key", rng.choice([*OURS, "id", "id"])), ("sort_dir", "desc")],
            ]
        )

    parts = [one() for _ in range(rng.randint(1, 3))] + [paging() for _ in range(rng.randint(0, 2))]
    return urlencode(list(itertools.chain(*parts)))


def test_any_query_is_answered(admin, tenant, scoped, rng, exchanges):
    groups = [scoped(), scoped(provider_exempt_projects=["a"]), tenant.create_group()]
    rules = [admin.create_rule(group, "tcp", 80) for group in groups]
    port = tenant.create_member(groups[-1])
    ids = [item["id"] for item in (*groups, *rules, port)]
    paths = ["security-groups"] * 3 + ["security-group-rules"] * 2 + ["ports"]
    paths += [f"security-groups/{ids[0]}", f"security-group-rules/{ids[3]}", f"ports/{ids[-1]}"]
    for _ in range(200):
        caller, path = rng.choice([admin, tenant, tenant]), rng.choice(paths)
        # Other tests leave very large projects behind.
        own = "".join(f"project_id={it.project}&" for it in (admin, tenant) if "/" not in path)
        reply = exchanges.send(caller, "GET", f"{path}?{own}{some_query(rng, ids)}")
        if reply.ok and caller is tenant:
            assert f'"{EXEMPT}"' not in reply.text, reply.url
    assert exchanges.statuses >= {200, 400, 404}


def test_pages_of_our_filters_add_up(admin, tenant, scoped):
    own = tenant.create_group()
    admin.update(GROUP, own["id"], **{CLASS: "provider"})
    scoped(provider_exempt_projects=[tenant.project])
    visible = sorted(
        it["id"] for it in (own, *(scoped(provider_exempt_projects=["a", "b"]) for _ in range(3)))
    )
    for direction, fields in itertools.product(("asc", "desc"), ([], ["id", SCOPE])):
        query = {CLASS: "provider", "sort_key": "id", "sort_dir": direction, "fields": fields}
        seen = []
        for _ in visible:
            marker = {"marker": seen[-1]} if seen else {}
            seen += [it["id"] for it in tenant.find(GROUP, limit=1, **query, **marker)]
        assert seen == sorted(visible, reverse=direction == "desc")


def test_our_routes_take_any_method_path_and_body(admin, tenant, rng, exchanges):
    status = f"security-groups/{tenant.create_group()['id']}/status"
    methods = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
    tails = ("", "/", ".json", ".xml", "/x", "/x.json", "/x.y", "/new", "/x/edit", "/x/y", "/x/y/z")
    bodies = (None, None, {}, [], {"status": {}}, b"{", b"\xff")
    extras = ({}, {}, {"If-Match": "revision_number=1"}, {"If-Match": "x"}, {"Content-Type": "a/b"})
    for route, tail, method in itertools.product(
        (status, "security-group-publisher", "security-group-hosts"), tails, methods
    ):
        exchanges.send(admin, method, route + tail)
        caller, query = rng.choice([admin, tenant]), some_query(rng, ["x"])
        path = f"{route}{tail}?{query}"
        reply = exchanges.send(caller, method, path, rng.choice(bodies), **rng.choice(extras))
        assert not reply.ok or (method in ("GET", "HEAD") and tail in ("", "/", ".json")), path
    for body, extra in itertools.product(bodies[1:], extras[1:]):
        exchanges.send(admin, "GET", status, body, **extra)
    for text in ODD_TEXT:
        assert not exchanges.send(tenant, "GET", f"security-groups/{quote(text)}/status").ok
    assert exchanges.statuses >= {200, 403, 404, 405}


def test_our_routes_take_any_parameters(admin, tenant, exchanges):
    group = tenant.create_group()
    port_id = tenant.create_member(group)["id"]
    question = {"port_id": port_id, "direction": "egress", "peer": "::1", "protocol": 6, "port": 1}
    for route, good, others in (
        ("security-group-verdict", question, ("address", "mac", "peer_mac", "icmp_type", "fields")),
        ("security-group-hosts", {"limit": 1}, ("host", "marker", "page_reverse", "sort_key")),
        (f"security-groups/{group['id']}/status", {"port_id": port_id}, ()),
    ):
        assert exchanges.send(admin, "GET", f"{route}?{urlencode(good)}").ok
        for name, value in itertools.product([*good, *others], [*ODD_TEXT, "9" * 30, b"\xff", "²"]):
            exchanges.send(admin, "GET", f"{route}?{urlencode(good | {name: value})}")
    assert tenant.verdict(**question | {"port_id": port_id.upper()})["port_id"] == port_id
    assert exchanges.statuses == {200, 400, 404}


def test_concurrent_requests_end_in_a_state_that_one_of_them_was_told(
    admin, scoped, rng, exchanges
):
    """Each write names all three attributes, so a mixture of two would show."""
    tenant = admin.as_project(new_project())
    tenant.create_group()
    for _ in range(12):
        group = admin.create_group(
            project_id=tenant.project, **{CLASS: rng.choice(GOOD_VALUES[CLASS])}
        )
        path = f"security-groups/{group['id']}"
        whole = [
            {CLASS: "provider", SCOPE: rng.choice(["none", *GOOD_VALUES[SCOPE]]), EXEMPT: exempt}
            for exempt in rng.sample(GOOD_VALUES[EXEMPT], 3)
        ]
        others = [
            (admin, "DELETE", path),
            (admin, "PUT", path, {GROUP: DEFAULTS}),
            (tenant, "GET", f"{path}/status"),
            (tenant, "GET", f"security-groups?{SCOPE}=project&{SCOPE}=cloud&fields={CLASS}"),
            (tenant, "GET", f"security-group-rules?security_group_id={group['id']}"),
        ]
        asked = [(admin, "PUT", path, {GROUP: it}) for it in whole] + rng.sample(others, 3)
        rng.shuffle(asked)
        with concurrent.futures.ThreadPoolExecutor(len(asked)) as pool:
            replies = list(pool.map(lambda it: exchanges.send(*it), asked))
        accepted = [(it, reply) for it, reply in zip(asked, replies, strict=True) if reply.ok]
        told = [settings(reply.json()[GROUP]) for it, reply in accepted if it[1] == "PUT"]
        assert told == [after(DEFAULTS, it[3][GROUP]) for it, _ in accepted if it[1] == "PUT"]
        final = exchanges.send(admin, "GET", path)
        if any(it[1] == "DELETE" for it, _ in accepted):
            assert final.status_code == 404
        else:
            assert settings(final.json()[GROUP]) in told


@pytest.mark.parametrize(
    ("start", "first", "second"),
    [
        (["a", "b"], ["c"], ["d"]),
        (["a"], ["b"], ["b"]),
        (["a"], ["b"], ["a"]),
        (["a"], ["A"], ["a", "b"]),
        (None, ["a"], ["b"]),
        (None, ["a"], None),
    ],
)
def test_a_write_that_waited_for_another_is_told_what_it_stored(
    api_cloud, admin, start, first, second
):
    """Each is given by its exemptions. None stands for a tenant group."""

    def state(exempt):
        return DEFAULTS if exempt is None else DEFAULTS | {CLASS: "provider", EXEMPT: exempt}

    group_id, told = admin.create_group(**state(start))["id"], []
    *statuses, overtook = interleave(
        api_cloud.database,
        lambda: admin.update(GROUP, group_id, **state(first)),
        "INSERT ON fastsg_markers",
        lambda: told.append(settings(admin.update(GROUP, group_id, **state(second)))),
    )
    assert (statuses, overtook) == ([200, 200], False)
    assert told == [settings(admin.show(GROUP, group_id))] == [state(second)]
