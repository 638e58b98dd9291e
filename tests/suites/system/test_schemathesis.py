"""Requests generated from the OpenAPI document, good and bad, never get a 5xx from a real server."""

import hashlib
import random
from collections import Counter

import httpx
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from slotwise import Client
from slotwise.api.routes import ROUTES
from tests.support.memory import GPU, MIG, ask, device, gpus, host, vgpu
from tests.support.processes import User

EXAMPLES = 100
KEYS_OF_MAPPINGS = ("needs", "resources", "limits", "claims", "labels", "request")


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("server"))
    with user.serving():
        yield user


@pytest.fixture(scope="module")
def schema(owner):
    """Unknown keys and wrong tokens would be most of the cases, and are refused before anything is read."""
    document = httpx.get(f"{owner.url}/openapi.json", trust_env=False).json()
    del document["security"]
    for definition in document["components"]["schemas"].values():
        definition.setdefault("additionalProperties", False)
    return schemathesis.openapi.from_dict(document)


def familiar_values(name):
    """By key. A random name is refused at once, or names nothing, so most are swapped for these."""
    return {
        **dict.fromkeys(("name", "host", "hosts", "claim", "without"), (name,)),
        **dict.fromkeys(("trait", "traits", "add_traits", "remove_traits", "classes"), ("CUSTOM_A",)),
        **dict.fromkeys(("device", "devices"), ("gpu0", "busy")),
        **dict.fromkeys(("count", "replicas", "size", "limit", "after"), (1, 3)),
        **dict.fromkeys(("slot", "slots", "attempt", "replica", "wait"), (0,)),
        **dict.fromkeys(("ready_within", "expires_in"), (60,)),
        **dict.fromkeys(("at", "since"), ("2000-01-01", "2100-01-01")),
        "until": ("+2h",),
        "resources": ({}, {"DISK_GB": 10}),
        "needs": ({"g": GPU}, {"g": GPU, "v": vgpu("1g"), "c": {"class": "VCPU"}}),
        "rules": ([], [{"same": "numa"}], [{"distinct": "device", "strength": "preferred"}]),
        "where": ("rack=r1",),
        **dict.fromkeys(("project", "projects"), ("default",)),
        "compact": ("leaf",),
        "labels": ({}, {"team": "a"}),
        "class": ("PGPU", "VGPU"),
        "state": ("free", "held", "granted"),
        **dict.fromkeys(("profile", "reservation"), (None, None, name)),
        "to": (name,),
        "release": (name,),
        **dict.fromkeys(("remove", "priority", "replica_ids", "spares"), (0,)),
        **dict.fromkeys(("lease", "notice", "duration"), (60,)),
        "limits": ({"PGPU": 99},),
        "claims": ({"new": ask(g=GPU)},),
        "into": (None, "<domain type='kvm'><name>vm</name></domain>"),
        "link": ("deviceCapacity",),
        "vgpuInfo": ('{"vGPURequests": [{"deviceName": "nvidia.com/1g"}]}',),
        "quantity": (2,),
        "text": (f"host,leaf\n{name},l1", f"SwitchName=l2 Nodes={name}"),
        "format": ("hostfile", "topology.conf", "gres.conf"),
        **dict.fromkeys(("all_projects", "force", "forget_absent"), ("true",)),
        **dict.fromkeys(("source", "description", "remedy"), ("dcgm",)),
        "digest": (hashlib.sha256(name.encode()).hexdigest(),),
    }


def swapped(value, familiar, rng, key=None):
    if isinstance(value, list) and key != "rules":
        return [swapped(item, familiar, rng, key) for item in value]
    if key in familiar and isinstance(value, dict) == (key in KEYS_OF_MAPPINGS) and rng.random() < 0.9:
        return rng.choice(familiar[key])
    if isinstance(value, dict):
        return {name: swapped(item, familiar, rng, name) for name, item in value.items()}
    return value


def furnish(owner, route, name):
    """A host, a claim and a token of that name, as far as the route wants them. Gives the token to use."""
    with Client(owner.url, token=owner.token) as client:
        client.report(host(name, *gpus(4, GPU, *MIG), device("busy", GPU | {"occupied": [0]}), cpus=8))
        if route.handler.__name__ not in ("put_claim", "remove_host"):
            # These GPUs have no PCI addresses, so no domain can be made of them.
            need = {"class": "VCPU"} if route.handler.__name__ == "build_domain" else GPU
            client.claim(name, ask(g=need) | {"hosts": {"where": {"host": name}}, "lease": "1h"})
        if route.handler.__name__ in ("confirm_move", "revert_move"):
            client.move(name, to=name)
        if route.handler.__name__ in ("get_reservation", "cancel_reservation"):
            client.reserve(name, ask(g=GPU), start="+1d", until="+2d")
        if route.handler.__name__ == "remove_window":
            client.add_windows(name, start="+1d", until="+2d")
        client.set_profile(name, ask(g=GPU))
        join = route.handler.__name__ != "create_token" and client.create_token(name, "join", host=name)
    return owner.token if "admin" in route.roles else join


@pytest.mark.parametrize("route", ROUTES, ids=lambda route: route.handler.__name__)
def test_no_request_makes_the_server_fail(owner, schema, route):
    name, operation, statuses = route.handler.__name__, schema[route.path][route.method], Counter()
    token, familiar, rng = furnish(owner, route, name), familiar_values(name), random.Random(0)
    if name.endswith("hosted_replica"):  # A host knows a claim by its uuid.
        with Client(owner.url, token=owner.token) as client:
            familiar |= {"claim": (client.get_claim(name).uuid,), "id": (0,)}
    if name in ("put_reservation", "add_windows"):
        familiar |= {"from": ("now", "+1h"), "request": (ask(g=GPU), ask(v=vgpu("1g", 2)), {"profile": name})}
    if name in ("capacity", "plan"):
        familiar |= {"at": ("now", "+1h")}
    if name == "remove_window":
        with Client(owner.url, token=owner.token) as client:
            familiar |= {"name": [window.uuid for window in client.windows(host=name)]}
    good = operation.as_strategy(GenerationMode.POSITIVE)
    bad = operation.as_strategy(GenerationMode.NEGATIVE) if route.body_type or route.query else good

    @settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=EXAMPLES,
        phases=[Phase.generate],  # the ledger moves on, so a failure cannot be shrunk
        suppress_health_check=list(HealthCheck),
    )
    @given(st.sampled_from([good, good, good, bad]).flatmap(lambda value: value))
    def send(case):
        for part in ("path_parameters", "query", "body"):
            setattr(case, part, swapped(getattr(case, part), familiar, rng))
        if str((case.query or {}).get("wait")).strip("+ ")[:1].isdecimal():
            case.query["wait"] = 0
        response = case.call(owner.url, headers={"Authorization": f"Bearer {token}"})
        statuses[response.status_code] += 1
        assert response.status_code < 500, (owner.home / "serve.log").read_text()[-3000:]

    send()
    assert min(statuses) < 300, f"no request got past the checks: {statuses}"
    with Client(owner.url, token=owner.token) as client:
        assert client.verify().faults == ()
