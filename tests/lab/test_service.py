import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from lab.sandbox import LOOPBACK, Sandbox
from lab.service import Balancer
from lab.wait import consistently


def test_hanging_up_waits_for_the_clients_of_that_backend_alone():
    with (
        Sandbox() as sandbox,
        socket.create_server((LOOPBACK, 0)) as dying,
        socket.create_server((LOOPBACK, 0)) as living,
        ThreadPoolExecutor() as pool,
    ):
        address = LOOPBACK, sandbox.free_port()
        backends = [server.getsockname()[1] for server in (dying, living)]
        with closing(Balancer(*address, lambda: backends)) as service:
            late = socket.create_connection(address)
            dying.accept()[0].close()
            with late, socket.create_connection(address) as other, living.accept()[0] as served:
                hung_up = pool.submit(service.hang_up, backends[0])
                assert late.recv(1) == b""
                consistently(lambda: not hung_up.done(), 0.3)

                late.close()
                hung_up.result()
                other.sendall(b"?")
                assert served.recv(1) == b"?"
