"""The numbers and shapes that Rancher's vGPU form reads."""

import json

import httpx
import pytest
import yaml

from tests.support.markdown import blocks_of
from tests.support.memory import ask, device, host, vgpu

SMALL, LARGE = "nvidia.com/NVIDIA_A2-2Q", "nvidia.com/NVIDIA_A2-16Q"


@pytest.fixture
def rancher(server, client):
    offers = vgpu("NVIDIA A2-2Q", 4), vgpu("NVIDIA A2-16Q", 1)
    client.report(host("node1", device("0000:08:00.0", *offers), device("0000:09:00.0", *offers), cpus=8))
    headers = {"Authorization": f"Bearer {server.token}"}
    with httpx.Client(base_url=f"{server.url}/v1/harvester", headers=headers, trust_env=False) as http:
        yield http


def pool(*names, quantity=1):
    requests = [{"name": "provisioned", "deviceName": name} for name in names]
    return {"vgpuInfo": json.dumps({"vGPURequests": requests}), "quantity": quantity}


def test_types_compete_for_cards_and_an_edit_is_credited(rancher, client):
    link = rancher.get("cluster/local").json()["links"]["deviceCapacity"]
    assert rancher.get(link).json() == {"cpu": "16", "memory": "0Ki", SMALL: "8", LARGE: "2"}
    client.claim("lab", rancher.post("request", json=pool(SMALL, quantity=5)).json())
    assert rancher.get(link).json().items() >= {SMALL: "3", LARGE: "0"}.items()
    assert rancher.get(f"{link}&without=lab").json().items() >= {SMALL: "8", LARGE: "2"}.items()


@pytest.mark.parametrize(
    ("page", "count"),
    [
        ("fleet-default/lab?mode=edit", "7"),
        ("fleet-default/lab?as=config&mode=edit", "7"),
        ("fleet-default/lab?mode=clone", "4"),
        ("fleet-default/unclaimed?mode=edit", "4"),
        ("elsewhere/lab?mode=edit", "4"),
        ("create?type=harvester", "4"),
    ],
)
def test_only_the_pools_of_the_cluster_being_edited_are_credited(rancher, client, page, count):
    for name in ("lab", "lab.workers", "lab.spare", "lab-2"):
        client.claim(name, ask(g=vgpu("NVIDIA A2-2Q")))
    referer = f"https://rancher.example.net/dashboard/c/_/manager/provisioning.cattle.io.cluster/{page}"
    assert (
        rancher.get("clusters/local?link=deviceCapacity", headers={"Referer": referer}).json()[SMALL] == count
    )


def test_each_listed_type_is_spelt_as_its_count_is(rancher, client, server):
    client.report(host("node2", device("0000:08:00.0", vgpu("NVIDIA RTX6000 Ada-4Q", 12))))
    listed = rancher.get(f"{server.url}/v1/devices.harvesterhci.io.vgpudevice").json()["data"]
    counts = rancher.get("clusters/local?link=deviceCapacity").json()
    assert [counts[f"nvidia.com/{entry['spec']['vGPUTypeName']}"] for entry in listed] == ["2", "8", "12"]


def test_the_fleet_file_in_the_docs_gives_its_counts(rancher, client):
    fleet_file, _ = blocks_of("docs/rancher.md")
    client.remove_host("node1")
    for report in yaml.safe_load(fleet_file.text)["hosts"]:
        client.report(report)
    assert (
        rancher.get("clusters/local?link=deviceCapacity").json().items() >= {SMALL: "8", LARGE: "1"}.items()
    )


def test_the_annotation_of_each_machine(rancher, client):
    client.claim("lab", ask(g=vgpu("NVIDIA A2-16Q")) | {"replicas": 2})
    found = [
        json.loads(annotations["harvesterhci.io/deviceAllocationDetails"])
        for annotations in rancher.get("claims/lab").json()
    ]
    assert found == [{"gpus": {LARGE: ["node1-000008000-0"]}}, {"gpus": {LARGE: ["node1-000009000-0"]}}]
    client.report(host("node1", device("0000:09:00.0", vgpu("NVIDIA A2-16Q", 1))))
    assert [
        "08000" in str(annotation) or "09000" in str(annotation)
        for annotation in rancher.get("claims/lab").json()
    ] == [0, 1]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (pool("nvidia.com/NVIDIA_A2-2"), "NVIDIA_A2-2Q"),
        (pool(), "no vGPURequests"),
        ({"vgpuInfo": "{"}, "vgpuInfo"),
    ],
)
def test_a_bad_pool_is_explained(rancher, body, words):
    answer = rancher.post("request", json=body)
    assert (answer.status_code, words in answer.json()["detail"]) == (400, True)
