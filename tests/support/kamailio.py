"""Debian's Kamailio on loopback, as a registrar and proxy with digest authentication."""

import os
import socket
from contextlib import ExitStack, suppress

from tests.support.processes import find_free_port, run_command, run_process
from tests.support.tools import require_program

HOST = "127.0.0.2"
"""The phones are on 127.0.0.1, so that a request which bypasses the server has another source address."""
PASSWORD = "s3cret; of sip"
CONFIG = """#!KAMAILIO
children=1
tcp_children=1
auto_aliases=no
dns=no
rev_dns=no
use_dns_cache=no
enable_tls=yes
tcp_reuse_port=yes
listen=udp:{host}:{port}
listen=tcp:{host}:{port}
listen=tls:{host}:{tls_port}
{modules}
modparam("tls", "tls_method", "TLSv1.2+")
modparam("tls", "certificate", "{directory}/certificate.pem")
modparam("tls", "private_key", "{directory}/key.pem")
modparam("registrar", "min_expires", 0)
modparam("nathelper|registrar", "received_avp", "$avp(received)")
request_route {{
    force_rport();
    if (has_totag()) {{
        if (loose_route()) {{
            handle_ruri_alias();
            t_relay();
        }} else if (is_method("ACK")) t_check_trans();
        exit;
    }}
    if (is_method("CANCEL")) {{
        if (t_check_trans()) t_relay();
        exit;
    }}
    t_check_trans();
    if (!pv_auth_check("$fd", "{password}", "0", "0")) {{
        auth_challenge("$fd", "1");
        exit;
    }}
    consume_credentials();
    remove_hf("Route");
    if (is_method("REGISTER")) {{
        fix_nated_register();
        save("location", "0x04");
        xlog("L_ALERT", "registered $fU at $ct\\n");
        exit;
    }}
    if (!lookup("location")) {{
        sl_send_reply("404", "Not Found");
        exit;
    }}
    record_route();
    {message_script}
    add_contact_alias();
    t_relay();
}}
onreply_route {{
    if ($rm == "INVITE" && is_present_hf("Contact")) add_contact_alias();
    {message_script}
}}
"""
MODULES = [
    "tls",
    "tm",
    "sl",
    "rr",
    "pv",
    "xlog",
    "usrloc",
    "registrar",
    "textops",
    "siputils",
    "auth",
    "nathelper",
]


class Kamailio:
    """A restart loses its registrations. `message_script` runs for each relayed message."""

    def __init__(self, directory, message_script=""):
        self.port, self.tls_port = find_free_port(), find_free_port()
        self.certificate_path = directory / "certificate.pem"
        self.log_path = directory / "kamailio.log"
        self._directory = directory
        self._stack = ExitStack()
        run_command(
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"),
            *("-subj", f"/CN={HOST}", "-addext", f"subjectAltName=IP:{HOST},DNS:{HOST}"),
            *("-keyout", directory / "key.pem", "-out", self.certificate_path),
        )
        modules = "\n".join(f'loadmodule "{name}.so"' for name in MODULES)
        (directory / "kamailio.cfg").write_text(
            CONFIG.format(
                host=HOST,
                port=self.port,
                tls_port=self.tls_port,
                directory=directory,
                password=PASSWORD,
                modules=modules,
                message_script=message_script,
            )
        )

    def get_address(self, transport="udp"):
        return f"{HOST}:{self.tls_port if transport == 'tls' else self.port}"

    def start(self):
        path = "/usr/sbin/kamailio"
        program = path if os.path.exists(path) else require_program("kamailio")
        command = [program, "-DD", "-E", "-f", self._directory / "kamailio.cfg", "-Y", self._directory]
        self._stack.enter_context(run_process(command, self.log_path, self._is_listening))

    def stop(self):
        self._stack.close()

    def _is_listening(self):
        with suppress(OSError), socket.create_connection((HOST, self.tls_port)):
            return True
        return False

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
