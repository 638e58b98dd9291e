from xml.etree import ElementTree

import pytest

from slotwise import BadInput
from slotwise.attach.domain.metadata import ClaimMetadata, read_claim_metadata


def read(attributes, namespace="urn:slotwise:claim:1"):
    text = f"<domain><metadata><s:claim xmlns:s='{namespace}' {attributes}/></metadata></domain>"
    return read_claim_metadata(ElementTree.fromstring(text))


def test_the_namespace_counts_and_not_the_prefix():
    assert read("name='a' project='b' uuid='c'") == ClaimMetadata("a", "b", "c", 0, release_on_shutdown=False)
    assert read("name='a' project='b' uuid='c'", namespace="urn:other") is None


@pytest.mark.parametrize(
    ("attributes", "complaint"),
    [
        ("", "has no uuid"),
        ("uuid='c' replica='-1'", "is no number"),
        ("uuid='c' release='yes'", "on-shutdown"),
    ],
)
def test_a_malformed_element_is_an_error(attributes, complaint):
    with pytest.raises(BadInput, match=complaint):
        read(f"name='a' project='b' {attributes}")
