"""Stands in for a Service: one loopback port in front of several replicas."""

import contextlib
import itertools
import select
import socket
import threading


class Balancer:
    def __init__(self):
        self.backends = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self._connections = []
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.hang_up()

    def hang_up(self):
        """Returns once the clients have closed their side too, so that each next call is a new handshake."""
        while self._connections:
            client, relay = self._connections.pop()
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_WR)
            relay.join(10)

    def _accept(self):
        for turn in itertools.count():
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            port = self.backends[turn % len(self.backends)]
            relay = threading.Thread(target=_relay, args=(client, port), daemon=True)
            self._connections.append((client, relay))
            relay.start()


def _relay(client, port):
    with contextlib.suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as backend:
        for end in (client, backend):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while True:
            for source in select.select([client, backend], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (backend if source is client else client).sendall(data)
