"""Seeded requests of two projects and an admin, and their replies without what is random."""

import json
import random
import re
import uuid
from urllib.parse import urlencode

from networking_fastsg.sandbox import ApiError

GROUP, RULE, LIST, PORT = "security_group", "security_group_rule", "address_group", "port"

_RANDOM = re.compile(
    r"(?P<id>[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12})|\d{4}-\d\d-\d\dT[\d:]{8}Z|fa(:\w\w){5}"
    r'|(?<="ip_address": ")10\.[\d.]+',
    re.IGNORECASE,
)
_NOWHERE = "00000000-0000-4000-8000-000000000000"
# Few meanings in many spellings, so that duplicates are common.
_SERVICES = [
    *((it, *ports) for it in ("tcp", "6", 6, "TCP") for ports in [(22, "22"), (1, 65535)]),
    *((it, None, None) for it in (None, "any", "0", "ip", "hopopt", "tcp", "06", "vrrp", "112")),
    *((it, 8, None) for it in ("icmp", "1", "icmpv6", "ipv6-icmp", "58")),
    ("udp", 53, 52),
]
_PREFIXES = {
    "IPv4": ["0.0.0.0/0", "1.2.3.4/0", "10.0.0.1", "10.0.0.1/32", "10.0.0.1/24", "::/0"],
    "IPv6": ["::/0", "0::0/0", "2001:db8::/64", "2001:DB8:0::/64"],
}
_ADDRESSES = ["10.0.0.1/32", "10.0.1.7/24", "10.0.1.0/24", "2001:DB8::1/128", "0.0.0.0/0"]
# Each is in a table of its own.
_PORT_PARTS = [
    *([{}] * 3),
    {"allowed_address_pairs": [{"ip_address": "192.0.2.7"}, {"ip_address": "192.0.2.0/30"}]},
    {"extra_dhcp_opts": [{"opt_name": "mtu", "opt_value": "1400"}]},
    {"allowed_address_pairs": [], "fixed_ips": []},
    {"binding:host_id": "compute1", "device_owner": "compute:nova"},
]
_FIELDS = [
    *([[]] * 4),
    ["id"],
    ["name", "shared", "provider_class", "tags", "revision_number"],
    ["security_group_rules"],
    ["security_group_rules", "rules"],
    ["addresses"],
]


def path(kind, id=""):
    return f"{kind.replace('_', '-')}s/{id}".rstrip("/")


def reply(caller, *request):
    try:
        return caller.request(*request)
    except ApiError as error:
        return [error.status, str(error)]


class World:
    def __init__(self, admin, seed):
        self._random = random.Random(seed)
        self._names = {}
        self._made = {kind: [] for kind in (GROUP, RULE, LIST, PORT)}
        self._admin = admin.as_project(uuid.uuid4().hex, admin.roles)
        self._owner, self._other = (admin.as_project(uuid.uuid4().hex) for _ in range(2))
        self.callers = self._owner, self._other, self._admin
        for caller in self.callers:
            self._name(caller.project)
            self._keep(GROUP, caller.find(GROUP, project_id=caller.project)[0])
        self._networks = {
            it.project: self._name(it.create_network("10.0.0.0/24")["id"]) for it in self.callers
        }
        admin.update("quota", self._owner.project, security_group_rule=45, port=8)
        self._keep(GROUP, self._admin.create_group(provider_class="provider"))
        for kind in (GROUP, GROUP, LIST, LIST):
            self._keep(kind, self._owner.create(kind))
        for kind in (GROUP, LIST):
            sharing = {"action": "access_as_shared", "target_tenant": self._other.project}
            shared = self._made[kind][-1]["id"]
            self._owner.create("rbac_policy", object_type=kind, object_id=shared, **sharing)

    def step(self):
        """Makes a request. Returns it, with its reply."""
        self._caller = self._random.choices(self.callers, [5, 2, 2])[0]
        actions = {self._rule: 7, self._bulk: 3, self._port: 4, self._addresses: 4}
        actions |= {self._show: 4, self._delete_rule: 1, self._rename: 1}
        request = self._random.choices(list(actions), list(actions.values()))[0]()
        answer = reply(self._caller, *request)
        if request[0] == "POST" and isinstance(answer, dict):
            [(key, made)] = answer.items()
            for item in made if isinstance(made, list) else [made]:
                self._keep(key.removesuffix("s"), item)
        return self.plain([self._caller.project, request]), self.plain(answer)

    def reads(self):
        """Paths whose replies, in their order, must not depend on the server."""
        owners = {"project_id": [it.project for it in self.callers]}
        paging = {"sort_key": "id", "sort_dir": "desc", "limit": 2}
        marker = {"marker": self._made[GROUP][-1]["id"], "page_reverse": True}
        for query in ({}, paging, paging | marker, {"shared": True}, {"provider_class": "tenant"}):
            yield f"{path(GROUP)}?{urlencode(owners | query, doseq=True)}"
        for fields in _FIELDS[4:-1]:
            query = owners | paging | {"fields": ["id", *fields]}
            yield f"{path(GROUP)}?{urlencode(query, doseq=True)}"
        for group in self._made[GROUP]:
            yield path(GROUP, group["id"])
            yield f"{path(RULE)}?security_group_id={group['id']}"
        yield from (path(kind, it["id"]) for kind in (LIST, PORT) for it in self._made[kind])
        yield from (path("network", id) for id in self._networks.values())
        yield f"{path('subnet')}?{urlencode(owners | paging, doseq=True)}"

    def plain(self, value):
        """Ids become names that both worlds share. The order of a list follows ids, so it goes."""

        def named(found):
            text = found[0]
            return self._names.get(text.lower(), "?") + "!" * (
                text != text.lower() and bool(found["id"])
            )

        def ordered(it):
            if isinstance(it, dict):
                # In Neutron, garbage collection decides by how much a bulk raises a group's number.
                is_group = (
                    not {"provider_class", "stateful"}.isdisjoint(it) and "direction" not in it
                )
                random = {"segmentation_id", "standard_attr_id", *["revision_number"] * is_group}
                return {key: ordered(it[key]) for key in sorted(it.keys() - random)}
            return sorted(map(ordered, it), key=json.dumps) if isinstance(it, list) else it

        return ordered(json.loads(_RANDOM.sub(named, json.dumps(value))))

    def _name(self, id):
        self._names[id] = f"#{len(self._names)}"
        return id

    def _keep(self, kind, item):
        self._name(item["id"])
        self._made[kind].append(item)

    def _any(self, kind):
        """Mostly the caller's own, sometimes misspelled, and now and then one that is nowhere."""
        own = [it for it in self._made[kind] if it["project_id"] == self._caller.project]
        luck = self._random.random()
        items = own if own and luck < 0.7 else self._made[kind]
        if not items or luck > 0.96:
            return _NOWHERE
        id = self._random.choice(items)["id"]
        return id.upper() if self._random.random() < 0.07 else id

    def _new_rule(self, group_id):
        choose = self._random.choice
        protocol, low, high = choose(_SERVICES)
        ethertype = choose(["IPv4", "IPv4", "IPv6"])
        prefix = {"remote_ip_prefix": choose(_PREFIXES[ethertype])}
        remotes = (
            {"remote_group_id": self._any(GROUP)},
            {"remote_address_group_id": self._any(LIST)},
        )
        return {
            "security_group_id": group_id,
            "direction": choose(["egress", "egress", "ingress"]),
            "description": choose(["", "né"]),
            "ethertype": ethertype,
            "protocol": protocol,
            "port_range_min": low,
            "port_range_max": high,
            **choose([{}, {}, {}, prefix, prefix, *remotes]),
        }

    def _rule(self):
        return "POST", path(RULE), {RULE: self._new_rule(self._any(GROUP))}

    def _bulk(self):
        """At most one rule may be a duplicate: of several, the ids decide which is named."""
        first = self._new_rule(group_id := self._any(GROUP))
        start = self._random.randrange(100, 60_000)
        more = [
            first | {"protocol": "udp", "port_range_min": port, "port_range_max": port}
            for port in range(start, start + 2)
        ]
        odd = (
            [more[0] | {"protocol": 17}],
            [self._new_rule(_NOWHERE) | {"security_group_id": group_id.upper()}],
        )
        last = self._random.choice([[], [], [], [], *odd])
        return "POST", path(RULE), {f"{RULE}s": [first, *more, *last]}

    def _port(self):
        """At most one group may be missing, since the refusal names them in no order."""
        own = next(it for it in self._made[GROUP] if it["project_id"] == self._caller.project)
        groups = self._random.choice(
            [[], [self._any(GROUP)], list({own["id"]: 0, self._any(GROUP): 0})]
        )
        port = self._random.choice([{}, *[{"security_groups": groups}] * 4])
        port |= self._random.choice(_PORT_PARTS)
        if self._random.random() < 0.5:
            return "PUT", path(PORT, self._any(PORT)), {PORT: port}
        return (
            "POST",
            path(PORT),
            {PORT: {"network_id": self._networks[self._caller.project], **port}},
        )

    def _addresses(self):
        action = self._random.choice(["add", "add", "remove"])
        addresses = [self._random.choice(_ADDRESSES)]
        if action == "add":
            addresses.append(f"192.0.2.{len(self._names) % 256}/32")
            self._name(uuid.uuid4().hex)
        return "PUT", f"{path(LIST, self._any(LIST))}/{action}_addresses", {"addresses": addresses}

    def _show(self):
        kind = self._random.choice([GROUP, GROUP, GROUP, LIST, RULE])
        query = urlencode({"fields": self._random.choice(_FIELDS)}, doseq=True)
        return "GET", f"{path(kind, self._any(kind))}?{query}"

    def _delete_rule(self):
        return "DELETE", path(RULE, self._any(RULE))

    def _rename(self):
        return "PUT", path(GROUP, self._any(GROUP)), {GROUP: {"name": f"{len(self._names)}"}}
