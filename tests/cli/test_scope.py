"""Scoped groups, with real packets."""

from tests.system.end_to_end.observing import PATIENCE, wait_shut, withheld


def pair(cloud, project):
    """A client and a server on different hosts. Their own group lets nothing in."""
    return [compute.plug(project.port()) for compute in cloud.computes]


def test_scope_follows_projects_and_exemptions(cloud, admin, new_project, scoped, applied):
    owner, other = new_project(), new_project()
    (client, server), (other_client, other_server) = pair(cloud, owner), pair(cloud, other)
    probes = {owner: client.to(server, "tcp", 80), other: other_client.to(other_server, "tcp", 80)}
    ports = [vm.id for vm in (client, server, other_client, other_server)]
    group = scoped("none", project_id=owner.id)
    admin.create_rule(group, "tcp", 80)

    def revisions():
        return {port["id"]: port["revision_number"] for port in admin.find("port", id=ports)}

    for compute in cloud.computes:
        compute.wait_quiet()
    before = revisions()
    for change, reached in (
        ({"provider_scope": "project"}, {owner}),
        ({"provider_scope": "cloud"}, {owner, other}),
        ({"provider_exempt_projects": [owner.id]}, {other}),
        ({"provider_exempt_projects": [other.id]}, {owner}),
    ):
        admin.update("security_group", group["id"], **change)
        applied(group)
        for project in reached:
            assert probes[project].passes(PATIENCE), change
        for project in probes.keys() - reached:
            wait_shut(probes[project])
    assert revisions() == before
    assert not cloud.database.sql(
        "SELECT 1 FROM securitygroupportbindings WHERE security_group_id = %s", group["id"]
    )

    future = cloud.computes[1].plug(owner.port([]))
    assert client.to(future, "tcp", 80).passes(PATIENCE)
    assert not client.to(future, "tcp", 81).passes()

    admin.update("security_group", group["id"], provider_scope="none")
    wait_shut(probes[owner])


def test_scope_makes_no_port_a_member(cloud, admin, project, scoped, applied):
    client, server = pair(cloud, project)
    group = scoped("project", project_id=project.id)
    admin.create_rule(group, "tcp", 80, remote_group_id=group["id"])
    admin.create_rule(group, "tcp", 81)
    applied(group)
    assert client.to(server, "tcp", 81).passes(PATIENCE)
    assert not client.to(server, "tcp", 80).passes()

    project.api.set_groups({"id": client.id}, [project.group, group])
    assert client.to(server, "tcp", 80).passes(PATIENCE)


def test_a_scoped_group_counts_as_a_provider_group_at_boot(
    cloud, admin, new_project, scoped, applied
):
    home = cloud.computes[1]
    covered, other = new_project(), new_project()
    bystander = home.plug(other.port())
    # Not for the whole cloud, or a port of another test would have it fetched at once.
    baseline = scoped("project", project_id=covered.id)
    admin.create_rule(baseline, "tcp", 80)
    late = covered.api.create_group()
    covered.api.create_rule(late, "tcp", 81)
    applied(other.group)  # So the host knows the scope, though none of its ports needs the group.

    def held_back(vm):
        home.agent.wait_logged(f"['{vm.id}'] stay down")
        return admin.show("port", vm.id)["status"] == "DOWN"

    with withheld(cloud, late):
        # It is never up without the scoped group.
        with withheld(cloud, baseline):
            client = home.plug(covered.port(), wait=False)
            assert held_back(client)
        home.wait_active([client])
        # With it, it need not wait for its tenant groups. Another project's port must.
        booted = home.plug(covered.port([late]))
        assert client.to(booted, "tcp", 80).passes(PATIENCE)
        assert not client.to(booted, "tcp", 81).passes()
        admin.share("security_group", late, other.id)
        waiting = home.plug(other.port([late]), wait=False)
        assert held_back(waiting)
    home.wait_active([waiting])
    assert client.to(booted, "tcp", 81).passes(PATIENCE)
    assert bystander.to(waiting, "tcp", 81).passes(PATIENCE)
    assert not bystander.to(waiting, "tcp", 80).passes()
