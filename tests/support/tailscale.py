"""A fake of tailscaled's LocalAPI socket: `status` and `whois`, in the format of Tailscale 1.103."""

import json
import os
import socketserver
import threading
import zlib
from http.server import BaseHTTPRequestHandler
from typing import override
from urllib.parse import parse_qs, urlsplit

OWNER = "owner@example.com"
DNS_SUFFIX = "example.ts.net"


class FakeLocalApi:
    """On loopback by default: this node is 127.64.0.1, and a client is identified by its source address."""

    def __init__(self, path, address="127.64.0.1", name="kitchen"):
        self.path = path
        self.address = address
        self.dns_name = f"{name}.{DNS_SUFFIX}"
        self.backend_state = "Running"
        self.has_tun = True
        self.key_expiry = None
        self.version = "1.103.0-t0123456789-gabcdef012"
        self.nodes = {}
        self.requests = []
        self._server = None
        self.add_node(name, address)

    def add_node(self, name, address=None, *, login=OWNER, tags=(), capabilities=None, expired=False):
        """Add a node, or replace the one at `address`, and return its address."""
        address = address or f"{self.address.rpartition('.')[0]}.{len(self.nodes) + 1}"
        # A tagged node reports the user who tagged it, who is not its identity.
        user = {"ID": zlib.crc32(login.encode()), "LoginName": login, "DisplayName": login}
        node = {"StableID": f"n{name}", "Name": f"{name}.{DNS_SUFFIX}.", "User": user["ID"]}
        node |= {"Addresses": [f"{address}/32"], "Tags": list(tags) or None, "Expired": expired}
        self.nodes[address] = {"Node": node, "UserProfile": user, "CapMap": capabilities}
        return address

    def tag_self(self, *tags):
        self.nodes[self.address]["Node"]["Tags"] = list(tags) or None

    def start(self):
        self._server = socketserver.ThreadingUnixStreamServer(str(self.path), _RequestHandler)
        self._server.api = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()
            self._server = None
            os.unlink(self.path)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    def get_status(self):
        node = self.nodes[self.address]["Node"]
        return {
            "BackendState": self.backend_state,
            "TUN": self.has_tun,
            "Version": self.version,
            "TailscaleIPs": [self.address] if self.backend_state == "Running" else None,
            "Self": {
                "ID": node["StableID"],
                "DNSName": node["Name"],
                "UserID": node["User"],
                "Tags": node["Tags"],
                "KeyExpiry": self.key_expiry,
            },
            "MagicDNSSuffix": DNS_SUFFIX,
            "CertDomains": [self.dns_name],
        }


class _RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        api, url = self.server.api, urlsplit(self.path)
        api.requests.append(self.path)
        if (
            self.headers["Host"] != "local-tailscaled.sock"
            or self.headers["Origin"]
            or self.headers["Referer"]
        ):
            status, body = 403, "invalid localapi request"
        elif url.path == "/localapi/v0/status":
            status, body = 200, api.get_status()
        elif url.path == "/localapi/v0/whois" and (node := api.nodes.get(parse_qs(url.query)["addr"][0])):
            status, body = 200, node
        else:
            status, body = 404, "no match for IP:port"
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    @override
    def log_message(self, *_):
        pass
