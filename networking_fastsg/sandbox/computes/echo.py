"""TCP and UDP echo servers inside a namespace."""

import contextlib
import selectors
import socket
import threading
from collections.abc import Callable

from networking_fastsg.sandbox.machine.netns import Namespace


class Echo:
    """One thread serves every port, on all IPv4 and IPv6 addresses."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._ports: set[int] = set()
        self._selector = selectors.EpollSelector()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="echo", daemon=True)
        self._thread.start()

    def listen(self, port: int) -> None:
        if port in self._ports:
            return
        stream = self._bind(socket.SOCK_STREAM, port)
        stream.listen(1024)
        self._watch(stream, self._accept)
        datagrams = self._bind(socket.SOCK_DGRAM, port)
        datagrams.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVPKTINFO, 1)
        self._watch(datagrams, self._echo_datagram)
        self._ports.add(port)

    def close(self) -> None:
        self._closing.set()
        self._thread.join(10)
        for key in self._selector.get_map().values():
            key.data[0].close()
        self._selector.close()

    def _bind(self, kind: int, port: int) -> socket.socket:
        server = self._namespace.socket(socket.AF_INET6, kind)
        server.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        server.bind(("::", port))
        return server

    def _watch(self, sock: socket.socket, handler: Callable[[socket.socket], None]) -> None:
        sock.setblocking(False)
        self._selector.register(sock, selectors.EVENT_READ, (sock, handler))

    def _serve(self) -> None:
        while not self._closing.is_set():
            for key, _ in self._selector.select(0.2):
                sock, handler = key.data
                with contextlib.suppress(OSError):  # The client is gone or cannot be reached.
                    handler(sock)

    def _accept(self, server: socket.socket) -> None:
        self._watch(server.accept()[0], self._echo_stream)

    def _echo_stream(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if data := connection.recv(65536):
                connection.sendall(data)
                return
        self._selector.unregister(connection)
        connection.close()

    @staticmethod
    def _echo_datagram(server: socket.socket) -> None:
        # Passing the packet info back makes the reply come from the address that was asked.
        data, packet_info, _, client = server.recvmsg(65536, 256)
        server.sendmsg([data], packet_info, 0, client)
