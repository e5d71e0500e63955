"""A fake of `tailscale serve unix:PATH`: HTTPS on the device, with the headers that serve sets."""

import socket
import ssl
import subprocess
from contextlib import contextmanager

from roomside.daemon.admin.addresses import open_short_path
from tests.support.tailscale_network import accept_connections, splice_sockets


@contextmanager
def run_fake_serve(net, socket_path, directory):
    pem_path = directory / "serve.pem"
    options = [
        "-x509",
        "-newkey",
        "ec",
        "-pkeyopt",
        "ec_paramgen_curve:P-256",
        "-nodes",
        "-keyout",
        pem_path,
        "-out",
        pem_path,
    ]
    subprocess.run(
        ["openssl", "req", *options, "-subj", f"/CN={net.api.dns_name}"], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem_path)

    def forward_request(connection):
        address = connection.getpeername()[0]
        with (
            tls.wrap_socket(connection, server_side=True) as downstream,
            socket.socket(socket.AF_UNIX) as upstream,
        ):
            received = b""
            while b"\r\n\r\n" not in received:
                if not (chunk := downstream.recv(65536)):
                    return
                received += chunk
            head, _, body = received.partition(b"\r\n\r\n")
            request, *lines = head.decode("latin-1").split("\r\n")
            request_headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            headers = {
                name: value for name, value in request_headers.items() if not name.startswith("tailscale-")
            }
            headers |= {
                "x-forwarded-for": address,
                "x-forwarded-host": request_headers["host"],
                "x-forwarded-proto": "https",
            }
            headers |= {"host": "localhost", "connection": "close"}
            if (peer := net.api.nodes.get(address)) and not peer["Node"]["Tags"]:
                headers["tailscale-user-login"] = peer["UserProfile"]["LoginName"]
            with open_short_path(socket_path) as short_path:
                upstream.connect(short_path)
            lines = [request, *(f"{name}: {value}" for name, value in headers.items()), "", ""]
            upstream.sendall("\r\n".join(lines).encode("latin-1") + body)
            splice_sockets(downstream, upstream)

    with net.device.enter_namespace():
        listener = socket.create_server((net.device.address, 443))
    with accept_connections(listener, forward_request):
        yield f"https://{net.api.dns_name}"
