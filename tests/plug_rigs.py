"""Smart plugs on loopback, which speak HTTP and ask for passwords as their firmware does."""

import base64
import hashlib
import http.server
import json
import threading
import urllib.parse
import urllib.request

PASSWORD = "s3cr&t wörd=+"


class Plug(http.server.ThreadingHTTPServer):
    """Serves `pages`, by path. `answer` may be replaced by any function of the request's handler."""

    def __init__(self, pages, password=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.password, self.paths = pages, password, []
        self.address = f"127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Clients hang up on the answers that they refuse."""

    def answer(self, request):
        if self.password and request.path != "/shelly" and not self.admits(request):
            self.refuse(request)
        elif (page := self.page(request)) is None:
            request.reply(404, {})
        else:
            request.reply(200, page)

    def page(self, request):
        return self.pages.get(request.path)


class Tasmota(Plug):
    refusal_status = 401  # 200 from older firmware

    def __init__(self, power, password=None):
        super().__init__({}, password)
        self.power = power

    def page(self, request):
        if request.path.startswith("/cm?") and request.query["cmnd"] == "Status 10":
            return {"StatusSNS": {"Time": "2024-01-01T00:00:00", "ENERGY": {"Total": 3.262, "Power": self.power}}}
        return None

    def admits(self, request):
        return (request.query.get("user"), request.query.get("password")) == ("admin", self.password)

    def refuse(self, request):
        request.reply(self.refusal_status, {"WARNING": "Need user=<username>&password=<password>"})


class FirstShelly(Plug):
    def __init__(self, part, meters, password=None):
        pages = {f"/{part.removesuffix('s')}/{number}": meter for number, meter in enumerate(meters)}
        super().__init__({"/shelly": {"type": "SHPLG-S"}, "/status": {part: meters}, **pages}, password)

    def admits(self, request):
        return (
            request.headers["Authorization"] == "Basic " + base64.b64encode(f"admin:{self.password}".encode()).decode()
        )

    def refuse(self, request):
        request.reply(401, {}, {"WWW-Authenticate": 'Basic realm="Shelly"'})


class LaterShelly(Plug):
    """As from firmware 2.0: a nonce holds padding, and its uses must be counted from 1."""

    def __init__(self, parts, password=None):
        methods = {"switch": "Switch", "pm1": "PM1", "em1": "EM1"}
        pages = {"/shelly": {"gen": 3}, "/rpc/Shelly.GetStatus": {"sys": {}, "input:1": {"state": False}, **parts}}
        for name, status in parts.items():
            kind, number = name.split(":")
            pages[f"/rpc/{methods[kind]}.GetStatus?id={number}"] = status
        super().__init__(pages, password)
        self.nonces, self.uses = 0, 0

    def admits(self, request):
        def sha256(*parts):
            return hashlib.sha256(":".join(parts).encode()).hexdigest()

        scheme, _, rest = request.headers.get("Authorization", "").partition(" ")
        given, self.uses = urllib.request.parse_keqv_list(urllib.request.parse_http_list(rest)), self.uses + 1
        secret, count = sha256("admin", "shellyplug-1", self.password), f"{self.uses:08x}"
        wanted = sha256(
            secret, f"n/{self.nonces}==", count, given.get("cnonce", ""), "auth", sha256("GET", request.path)
        )
        return (scheme, given.get("response"), given.get("uri")) == ("Digest", wanted, request.path)

    def refuse(self, request):
        self.nonces, self.uses = self.nonces + 1, 0
        challenge = f'Digest qop="auth", realm="shellyplug-1", nonce="n/{self.nonces}==", algorithm=SHA-256'
        request.reply(401, {}, {"WWW-Authenticate": challenge})


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.query = dict(urllib.parse.parse_qsl(urllib.parse.urlsplit(self.path).query))
        self.server.paths.append(self.path)
        self.server.answer(self)

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def log_message(self, *_):
        pass


def password_file(folder, password=PASSWORD):
    (path := folder / "plug.password").write_text(password + "\n")
    path.chmod(0o600)
    return str(path)
