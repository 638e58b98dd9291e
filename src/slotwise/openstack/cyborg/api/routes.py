"""This table lists every route of the accelerator API, with its policy rule and its parameters."""

from dataclasses import dataclass

from slotwise.model import limits
from slotwise.openstack.cyborg.api import devices, imports, profiles, requests
from slotwise.openstack.cyborg.api.request_context import CyborgContext
from slotwise.server.http.replies import Reply
from slotwise.server.http.routing import Route


@dataclass(frozen=True)
class CyborgRoute(Route[CyborgContext, Reply]):
    """A route of the accelerator API.

    `action` names its policy rule, which is `default_check` unless an operator's policy file changes it.
    `parameters` are the query parameters that it takes.
    """

    action: str
    default_check: str
    parameters: tuple[str, ...] = ()
    max_body_bytes: int = limits.BODY_BYTES


ALL_PROJECTS = "cyborg:arq:all_projects"
_ADMIN, _MANAGER = "rule:admin_api", "rule:project_manager_or_admin"
_READER, _MEMBER = "rule:project_reader_or_admin", "rule:project_member_or_service"
_PROFILES, _ARQS = "/device_profiles", "/accelerator_requests"

# fmt: off
ROUTES = (
    CyborgRoute("GET", _PROFILES, profiles.list_profiles, "device_profile:get_all", _READER, ("name",)),
    CyborgRoute("POST", _PROFILES, profiles.create_profile, "device_profile:create", _ADMIN),
    CyborgRoute("DELETE", _PROFILES, profiles.delete_profiles, "device_profile:delete", _ADMIN, ("value",)),
    CyborgRoute("GET", _PROFILES + "/{key}", profiles.show_profile, "device_profile:get_one", _READER),
    CyborgRoute("DELETE", _PROFILES + "/{key}", profiles.delete_profiles, "device_profile:delete", _ADMIN),

    CyborgRoute("GET", _ARQS, requests.list_requests, "arq:get_all", _READER, ("instance", "bind_state")),
    CyborgRoute("POST", _ARQS, requests.create_requests, "arq:create", _MEMBER),
    CyborgRoute("PATCH", _ARQS, requests.patch_requests, "arq:update", _MEMBER),
    CyborgRoute("DELETE", _ARQS, requests.delete_requests, "arq:delete", _MEMBER, ("arqs", "instance")),
    CyborgRoute("GET", _ARQS + "/{key}", requests.show_request, "arq:get_one", _READER),
    CyborgRoute("PATCH", _ARQS + "/{key}", requests.patch_requests, "arq:update", _MEMBER),
    CyborgRoute("DELETE", _ARQS + "/{key}", requests.delete_requests, "arq:delete", _MEMBER),

    CyborgRoute("GET", "/devices", devices.list_devices, "device:get_all", _MANAGER, ("type", "vendor",
                "hostname")),
    CyborgRoute("GET", "/devices/{key}", devices.show_device, "device:get_one", _MANAGER),
    CyborgRoute("POST", "/devices/{key}/disable", devices.disable_device, "device:disable", _ADMIN),
    CyborgRoute("POST", "/devices/{key}/enable", devices.enable_device, "device:enable", _ADMIN),
    CyborgRoute("GET", "/deployables", devices.list_deployables, "deployable:get_all", _MANAGER),
    CyborgRoute("GET", "/deployables/{key}", devices.show_deployable, "deployable:get_one", _MANAGER),
    CyborgRoute("GET", "/attributes", devices.list_attributes, "attribute:get_all", _MANAGER,
                ("deployable_id", "key")),
    CyborgRoute("GET", "/attributes/{key}", devices.show_attribute, "attribute:get_one", _MANAGER),

    CyborgRoute("POST", "/import", imports.import_cyborg, "import", _ADMIN, (), limits.IMPORT_BYTES),
)
# fmt: on

# Of Cyborg's routes, these would change what only an agent's config can say.
UNSERVED = {
    "/attributes": "Attributes follow from what agents report. Set a device's traits in its agent's config.",
    "/attributes/{key}": "Attributes follow from what agents report. Set traits in the agent's config.",
    "/deployables/{key}/program": "An FPGA is programmed for each guest. List images in the agent's config.",
}

RULES = {
    "project_member_api": "role:member and project_id:%(project_id)s",
    "project_manager_api": "role:manager and project_id:%(project_id)s",
    "project_reader_or_admin": f"rule:project_reader_api or {_ADMIN}",
    "project_member_or_service": f"rule:project_member_api or rule:service_api or {_ADMIN}",
    "project_manager_or_admin": f"rule:project_manager_api or {_ADMIN}",
    ALL_PROJECTS: _ADMIN,
    **{f"cyborg:{route.action}": route.default_check for route in ROUTES},
}
"""These are the policy rules, unless an operator's policy file changes them."""
