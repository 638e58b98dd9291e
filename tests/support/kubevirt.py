"""A stand-in for KubeVirt's reader of device metadata, with the conditions of pkg/dra/utils.go in 1.9."""

import json
from fnmatch import fnmatchcase

METADATA_FOLDER = "/var/run/kubernetes.io/dra-device-attributes"


def read_json_stream(text):
    documents = []
    while text := text.lstrip():
        document, end = json.JSONDecoder().raw_decode(text)
        documents.append(document)
        text = text[end:]
    return documents


def find_host_device(files, pod_claim, request):
    """What KubeVirt would give its VM. `files` are the container's, and `pod_claim` is its pod's entry."""
    if "resourceClaimName" in pod_claim:
        folder = f"resourceclaims/{pod_claim['resourceClaimName']}"
    else:
        folder = f"resourceclaimtemplates/{pod_claim['name']}"
    pattern = f"{METADATA_FOLDER}/{folder}/{request}/*-metadata.json"
    (text,) = (text for path, text in files.items() if fnmatchcase(path, pattern))
    metadata = next(
        document
        for document in read_json_stream(text)
        if document["apiVersion"] == "metadata.resource.k8s.io/v1alpha1"
    )
    (device,) = next(listed["devices"] for listed in metadata["requests"] if listed["name"] == request)
    for kind, attribute in (("mdev", "mdevUUID"), ("pci", "resource.kubernetes.io/pciBusID")):
        if value := device["attributes"].get(attribute, {}).get("string"):
            return kind, value
    return None


def read_mounted_files(cdi_folder, cdi_devices):
    """The read-only files that a runtime would mount for these CDI devices, by their container paths."""
    specs = [json.loads(path.read_text()) for path in cdi_folder.glob("*.json")]
    return {
        mount["containerPath"]: (cdi_folder / mount["hostPath"]).read_text()
        for spec in specs
        for device in spec["devices"]
        if f"{spec['kind']}={device['name']}" in cdi_devices
        for mount in device["containerEdits"]["mounts"]
        if "ro" in mount["options"]
    }
