"""Debian's nginx, as a reverse proxy on loopback that ends TLS and takes some servers in turn."""

import shutil
import socket
import subprocess
from contextlib import contextmanager

from tests.support.postgres import free_port
from tests.support.processes import eventually

_CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
  access_log access.log; {temporary_paths}
  upstream slotwise {{ {servers} }}
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate {certificate}; ssl_certificate_key {certificate};
    location / {{
      proxy_pass http://slotwise;
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-Proto $scheme;
    }}
  }}
}}
"""


@contextmanager
def reverse_proxy(folder, certificate, urls):
    """Yields its URL."""
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    assert program, "Install Debian's nginx-light package."
    port, kinds = free_port(), ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        _CONFIG.format(
            temporary_paths=" ".join(f"{kind}_temp_path {kind};" for kind in kinds),
            servers=" ".join(f"server {url.removeprefix('http://')};" for url in urls),
            port=port,
            certificate=certificate,
        )
    )

    def is_listening():
        assert process.poll() is None, (folder / "error.log").read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, "-p", folder, "-c", "nginx.conf", "-e", "error.log"]) as process:
        try:
            eventually(is_listening)
            yield f"https://127.0.0.1:{port}"
        finally:
            process.kill()
