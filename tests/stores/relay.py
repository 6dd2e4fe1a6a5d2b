"""A loopback relay to the tests' PostgreSQL server, which can fail as a network does."""

import socket
import threading
from contextlib import suppress

from support.postgres import server


class Relay:
    def __init__(self, url):
        self._listener = socket.create_server(("127.0.0.1", 0))
        port = self._listener.getsockname()[1]
        self.url = url.replace(f":{server().port}/", f":{port}/")
        #: The two sockets of each connection, oldest first.
        self.links = []
        #: Each is set once its connection has ended.
        self.endings = []
        self.is_down = False
        #: The commit that follows these bytes reaches the server, but its answer is lost.
        self.lose_answer_after = None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self, links=None):
        for link in links or list(self.links):
            for end in link:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.cut([[self._listener], *self.links])
        for end in [self._listener, *(end for link in self.links for end in link)]:
            end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                if self.is_down:
                    client.close()
                    continue
                link = client, socket.create_connection(("127.0.0.1", server().port))
                self.links.append(link)
                self.endings.append(ended := threading.Event())
                seen = set()
                for ends in (link, link[::-1]):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = (*ends, ends is link, seen, ended)
                    threading.Thread(target=self._copy, args=arguments, daemon=True).start()

    def _copy(self, source, sink, is_request, seen, ended):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if is_request and (sought := self.lose_answer_after) and sought in data:
                    self.lose_answer_after = None
                    seen.add("write")
                if not is_request and seen and data.endswith(b"Z\0\0\0\5I"):  # the server is idle
                    break
                sink.sendall(data)
        self.cut([(source, sink)])
        ended.set()
