import ssl

import pytest


@pytest.fixture
def strict_tls(monkeypatch):
    """Gives any Python the default TLS context of 3.13, which the image has."""
    create = ssl.create_default_context

    def create_strict(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", create_strict)
