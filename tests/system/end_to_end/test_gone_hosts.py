"""A host that has gone costs the server little."""

from networking_fastsg.model import messages
from tools.soak import interception


def test_a_reply_that_nobody_waits_for_is_soon_given_up(cloud):
    mark = cloud.server.rpc.log_mark()
    call = {"method": "oslo_rpc_server_ping", "args": {}, "_msg_id": "1", "_reply_q": "reply_gone"}
    interception.deliver(cloud.broker, messages.SERVER_TOPIC, call)
    cloud.server.rpc.wait_logged("after 2 seconds due to a missing queue (reply_gone)", mark)
