"""A backlog of many passes, as an outage of the publisher leaves it, on the real database."""

from networking_fastsg.model.sets import SetKind
from networking_fastsg.sandbox.waiting import wait_until
from tools.soak.comparison import wait_right

SIZE = 3_000
_MARK = (
    "INSERT INTO fastsg_markers (kind, source, detail, urgent, project_id, created_at)"
    " VALUES ('address', %s, %s, %s, 'backlog', UTC_TIMESTAMP())"
)


def test_a_deny_is_lifted_only_after_the_narrowings_of_a_long_backlog(cloud, scene):
    api, sql = cloud.api, cloud.database.sql
    many = [f"100.64.{n >> 8}.{n & 255}/32" for n in range(SIZE)]
    lifted, blocked, allowed = cloud.bulk.address_groups(api.project, [many[:1], [], many])
    settings = {"provider_action": "deny", "provider_priority": 10, "provider_scope": "ports"}
    deny = api.create_group(provider_class="provider", provider_ports=[scene.server.id], **settings)
    api.create_rule(deny, "udp", 9, remote_group_id=deny["id"])
    for its in (lifted, blocked):
        api.create_rule(deny, "udp", 9, remote_address_group_id=its["id"])
    rule = api.create_rule(scene.group, "udp", 9, remote_address_group_id=allowed["id"])
    wait_right(cloud)

    with cloud.database.transaction() as cursor:
        for its, cidrs in ((lifted, many[:1]), (allowed, many)):
            cursor.execute(
                "DELETE FROM address_associations WHERE address_group_id = %s", its["id"]
            )
            cursor.executemany(_MARK, [(its["id"], cidr, True) for cidr in cidrs])
        rows = [(blocked["id"], cidr) for cidr in many]
        add = "INSERT INTO address_associations (address_group_id, address) VALUES (%s, %s)"
        cursor.executemany(add, rows)
        cursor.executemany(_MARK, [(*row, False) for row in rows])
    wait_until(lambda: not sql("SELECT 1 FROM fastsg_markers LIMIT 1"), "an empty backlog", 180)
    revisions = {it["name"]: it["revision"] for it in sql("SELECT * FROM fastsg_sets")}
    wait_right(cloud)
    api.delete("security_group_rule", rule["id"])
    api.update("security_group", deny["id"], provider_scope="none")

    lift, *narrowings = (
        revisions[SetKind.ADDRESSES.of(it["id"])] for it in (lifted, blocked, allowed)
    )
    assert lift >= max(narrowings)
