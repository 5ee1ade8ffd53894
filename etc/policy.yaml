# yaml-language-server: $schema=policy.schema.json
#
# An example of a provider policy, for `openstack security group provider apply`.
# Put your own addresses in place of 192.0.2.*.

address_groups:
  management:
    description: The cloud's own machines
    addresses:
      - 192.0.2.0/24
      - 2001:db8:0:1::/64
  # `openstack address group sync` fills this one. An apply creates it, and leaves its contents alone.
  block-list:
    feed: true

# The groups stand in the order of evaluation. The first that matches a packet decides.
groups:
  - name: block-list
    priority: 5
    action: deny
    scope: cloud
    rules:
      # A rule without a cidr covers both IP versions.
      - {direction: egress, address_group: block-list}
      - {direction: ingress, address_group: block-list}

  # A pass skips the denies below. The port's own groups, or the baseline, still have to allow.
  - name: monitoring-may
    priority: 10
    action: pass
    scope: cloud
    rules:
      - {direction: ingress, cidr: 192.0.2.16/29}

  - name: no-management
    priority: 20
    action: deny
    scope: cloud
    rules:
      - {direction: egress, address_group: management}
      - {direction: ingress, address_group: management}

  # In audit mode it drops nothing yet. `security group traffic list` shows whom it would hurt.
  - name: no-mail
    priority: 100
    action: deny
    mode: audit
    scope: cloud
    exempt_projects: [admin] # Names or ids. Write name@domain if several projects have a name.
    rules:
      - {direction: egress, protocol: tcp, port: 25, description: SMTP}

  # A group without a priority allows, like a port's own groups.
  - name: baseline
    scope: cloud
    rules:
      - {direction: ingress, protocol: tcp, port: 9100-9110, cidr: 192.0.2.16/29}
      - {direction: ingress, protocol: icmp, icmp_type: 8, cidr: 192.0.2.16/29}
