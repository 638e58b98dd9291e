from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.memory import host


def test_an_admin_uploads_a_file_sees_its_diff_and_applies_it(page, client, tmp_path):
    def upload(text):
        (file := tmp_path / f"{len(text)}.conf").write_text(text)
        page.get_by_label("Upload a file").set_input_files(file)

    for name in ("n1", "n2.example.com"):
        client.report(host(name))
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto("fabric/import")
    upload("#" * 2**21)
    assert "slotwise fabric import" in page.locator("textarea").evaluate("(own) => own.validationMessage")
    upload(text := "SwitchName=l1 Nodes=n[1-3]\n")
    expect(page.locator("textarea")).to_have_value(text)
    page.get_by_role("button", name="Show the diff").click()
    expect(page.get_by_role("row", name="n2.example.com none -> l1")).to_be_visible()
    assert client.fabric().levels == ()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert [fault["id"] for fault in Axe().run(page).response["violations"]] == []
    page.get_by_role("button", name="Apply").click()
    expect(page.get_by_role("status").filter(has_text="Applied")).to_contain_text("leaf")
    assert client.get_host("n1").labels.attributes == {"leaf": "l1"}
