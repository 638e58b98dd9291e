"""libvirt's schema accepts every domain that is made from a random claim."""

import subprocess

import pytest

from slotwise.attach.attachments import attachment
from tests.support.domains import DUMPED_DOMAIN, random_holdings


@pytest.mark.parametrize("seed", range(60))
def test_virt_xml_validate_accepts_a_new_domain_a_merged_one_and_one_made_of_pieces(seed, tmp_path):
    holdings = random_holdings(seed)
    attached = attachment(holdings.claim(), None, lambda _: holdings.host())
    domains = {
        "new": holdings.domain(project="a&b's", release_on_shutdown=seed % 2 == 0).xml,
        "merged": holdings.domain(random_holdings(seed + 1).domain(DUMPED_DOMAIN).xml).xml,
        "pieces": f"<domain type='kvm'><name>own</name><os><type>hvm</type></os>{attached.libvirt_numa}"
        f"<devices>{attached.libvirt}</devices></domain>",
    }
    for name, text in domains.items():
        (path := tmp_path / f"{name}.xml").write_text(text)
        done = subprocess.run(["virt-xml-validate", path, "domain"], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
