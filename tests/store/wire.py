"""A TCP relay on loopback between a store and its server, which counts and drops what passes."""

import socket
import threading
from contextlib import suppress


class Wire:
    def __init__(self, cluster):
        self.cluster, self._port = cluster, cluster.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.direct = cluster.new_store()
        self.url = f"{self.direct.replace(f':{self._port}/', f':{port}/')}&sslmode=disable"
        self.round_trips = 0
        self.cut = None
        """(bytes, what): when a client sends these bytes, lose its "request" or the "answer".

        The client is hung up on, unless ", silently" follows.
        """
        self.passing = threading.Event()
        """While it is clear, no client is heard."""
        self.passing.set()
        self.withheld = None
        """The server's socket, still open, and the request that never reached it."""
        self._sockets, self._ended = [self._listener], {}
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                try:
                    server = socket.create_connection(("127.0.0.1", self._port))
                except OSError:  # The server is away.
                    client.close()
                    continue
                self._sockets += [client, server]
                self._ended[server] = threading.Event()
                state = {"asked": False, "deaf": False, "silent": False}
                for pump in (self._requests, self._answers):
                    threading.Thread(target=pump, args=(client, server, state), daemon=True).start()

    def _requests(self, client, server, state):
        with suppress(OSError):
            while data := client.recv(2**20):
                self.passing.wait()
                if (cut := self.cut) and cut[0] in data:
                    what, self.cut = cut[1], None
                    state["silent"] = what.endswith("silently")
                    if what == "request, silently":
                        return
                    if what == "request":
                        self.withheld = (server, data)
                        client.shutdown(socket.SHUT_RDWR)
                        return
                    state["deaf"] = True
                state["asked"] = True
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _answers(self, client, server, state):
        with suppress(OSError):
            while (data := server.recv(2**20)) and not state["deaf"]:
                self.round_trips += state["asked"]
                state["asked"] = False
                client.sendall(data)
        with suppress(OSError):
            if not state["silent"]:
                client.shutdown(socket.SHUT_RDWR)
        self._ended[server].set()

    def deliver_late(self):
        """The request was only slow. Returns once the server has run it or has hung up."""
        server, request = self.withheld
        with suppress(OSError):
            server.sendall(request)
            server.shutdown(socket.SHUT_WR)
        assert self._ended[server].wait(10)

    def close(self):
        for one in self._sockets:
            with suppress(OSError), one:
                one.shutdown(socket.SHUT_RDWR)
        self.passing.set()
