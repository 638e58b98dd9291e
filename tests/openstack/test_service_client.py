"""What the imports make of another service's errors."""

import ssl

import httpx
import pytest

from slotwise import BadInput, Refused, Unavailable
from slotwise.openstack import service_client
from slotwise.openstack.cyborg.migration import copy_cyborg
from slotwise.openstack.placement.migration.placement_client import Service
from slotwise.openstack.placement.migration.reading import read_service
from tests.support.authorities import authority_without_key_usage

PROVIDER = {"uuid": "p", "name": "p", "parent_provider_uuid": None, "generation": 1}
PLACEMENT = {
    "/": {"versions": [{"max_version": "1.39"}]},
    "/resource_providers": {"resource_providers": [PROVIDER]},
}
CYBORG = {
    "/v2/device_profiles": {"device_profiles": []},
    "/v2/accelerator_requests": {"arqs": []},
    "/v2/deployables": {"deployables": []},
}


@pytest.fixture
def serve(monkeypatch):
    """Has every service give these documents by path, and else a status."""

    def answer_with(documents, status):
        def answer(_, request):
            document = documents.get(request.url.path)
            return httpx.Response(200, json=document) if document else httpx.Response(status)

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", answer)

    monkeypatch.setenv("OS_TOKEN", "admin")
    monkeypatch.setattr(service_client, "backoff_seconds", lambda *_, **__: 0)
    return answer_with


@pytest.mark.parametrize(
    ("status", "error", "message"),
    [(404, Refused, "changed while it was being read"), (429, Unavailable, "429"), (400, Refused, "400")],
)
def test_only_a_provider_that_has_gone_is_a_change_of_the_source(serve, status, error, message):
    serve(PLACEMENT, status)
    with Service("http://127.0.0.1", lambda *_: None) as service, pytest.raises(error, match=message):
        read_service(service)


@pytest.mark.parametrize(("documents", "message"), [({}, "not a Cyborg service"), (CYBORG, "not Slotwise's")])
def test_a_wrong_url_is_named(serve, documents, message):
    serve(documents, 404)
    with pytest.raises(BadInput, match=message):
        copy_cyborg("http://127.0.0.1", "http://127.0.0.1/accelerator/v2/")


def test_a_service_is_not_imported_into_itself(serve):
    serve(CYBORG, 404)
    with pytest.raises(BadInput, match="The two URLs are the same"):
        copy_cyborg("http://127.0.0.1", "http://127.0.0.1/v2/")


@pytest.mark.usefixtures("strict_tls")
def test_an_older_authority_is_trusted_and_certificates_are_still_checked(tmp_path, monkeypatch):
    authority_without_key_usage().cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setenv("OS_CACERT", str(tmp_path / "ca.crt"))
    context = service_client._load_trusted_cas()
    assert not context.verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
