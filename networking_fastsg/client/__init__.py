"""What the ``openstack`` plugin and the dashboard both do with the REST API.

It needs only openstacksdk, and of our code only `model`.
"""
