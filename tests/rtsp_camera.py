"""A password-protected RTSP camera on loopback, which plays an MPEG transport stream over TCP."""

import base64
import re
import socketserver
import struct
import threading
import time

DESCRIPTION = "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:video\r\n"
PACKET = 7 * 188


class Camera(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, stream, seconds, login):
        """Each connection gets the stream, spread over `seconds`, and is then dropped."""
        super().__init__(("127.0.0.1", 0), Session)
        self.stream, self.seconds, self.login = stream, seconds, base64.b64encode(login.encode()).decode()
        self.plays, self.is_on = 0, True
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Session(socketserver.StreamRequestHandler):
    def handle(self):
        while self.server.is_on and (request := self.read_request()):
            if self.server.login not in request:
                self.reply(request, "401 Unauthorized", 'WWW-Authenticate: Basic realm="camera"')
            elif request.startswith("DESCRIBE"):
                self.reply(request, "200 OK", f"Content-Length: {len(DESCRIPTION)}", DESCRIPTION)
            elif request.startswith("SETUP"):
                self.reply(request, "200 OK", "Session: 1\r\nTransport: RTP/AVP/TCP;unicast;interleaved=0-1")
            else:
                self.reply(request, "200 OK", "Session: 1")
                if request.startswith("PLAY"):
                    return self.play()
        return None

    def read_request(self):
        return "".join(iter(lambda: self.rfile.readline().decode().replace("\r\n", "\n").lstrip("\n"), ""))

    def reply(self, request, status, headers, body=""):
        number = re.search(r"CSeq: (\d+)", request)[1]
        self.wfile.write(f"RTSP/1.0 {status}\r\nCSeq: {number}\r\n{headers}\r\n\r\n{body}".encode())

    def play(self):
        self.server.plays += 1
        starts = range(0, len(self.server.stream), PACKET)
        for number, start in enumerate(starts):
            payload = (
                struct.pack(">BBHII", 0x80, 33, number, 300 * number, 1) + self.server.stream[start : start + PACKET]
            )
            self.request.sendall(struct.pack(">cBH", b"$", 0, len(payload)) + payload)
            time.sleep(self.server.seconds / len(starts))
