"""Cyborg's own API, conductor and NVIDIA driver as one WSGI application. It runs among the peers.

It reads cyborg.conf and lspci.txt, and the machine under cn1/. At its start it reports that machine's GPUs to
Placement. Direct calls replace the message queue, and nothing makes mdevs or sends events to Nova.
"""

from pathlib import Path
from unittest import mock

from cyborg import context
from cyborg.accelerator.drivers.gpu.nvidia import sysinfo
from cyborg.api import app
from cyborg.common import service
from cyborg.conductor.manager import ConductorManager
from cyborg.conf import CONF
from cyborg.db.sqlalchemy import models
from sqlalchemy import create_engine

# This stands in for Keystone's middleware. Cyborg shows a manager only the requests of its own project.
ROLES_BY_TOKEN = {"admin": "admin", "admin:manager": "manager,member,reader"}

service.prepare_service(["cyborg-api", "--config-file", "cyborg.conf"])
models.Base.metadata.create_all(create_engine(CONF.database.connection))
conductor = ConductorManager("conductor")
mock.patch("cyborg.conductor.rpcapi.ConductorAPI", return_value=conductor).start()
mock.patch("cyborg.objects.ext_arq.AgentAPI").start()
mock.patch("cyborg.common.nova_client.NovaAPI").start()

with (
    mock.patch("cyborg.accelerator.common.utils.lspci_privileged", Path("lspci.txt").read_text),
    mock.patch("os.path.expandvars", lambda path: f"cn1{path}"),
):
    devices = sysinfo.discover("10de")
conductor.report_data(context.get_admin_context(), CONF.host, devices)

cyborg = app.setup_app()


def application(environment, start_response):
    token = environment.get("HTTP_X_AUTH_TOKEN", "admin")
    identity = {
        "HTTP_X_ROLES": ROLES_BY_TOKEN[token],
        "HTTP_X_SERVICE_ROLES": "service",
        "HTTP_X_USER_ID": token,
        "HTTP_X_PROJECT_ID": ("a" if token == "admin" else "b") * 32,
    }
    return cyborg(environment | identity, start_response)
