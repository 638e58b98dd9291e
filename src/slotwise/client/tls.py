"""Builds the TLS contexts that decide which server certificates a client accepts."""

import os
import ssl

from slotwise.model.errors import BadInput

CaFile = str | os.PathLike[str] | None


def context_trusting_authorities(ca_file: CaFile) -> ssl.SSLContext:
    """Return a context that trusts the authorities in `ca_file` or SLOTWISE_CA_FILE, or the system's."""
    ca_file = ca_file or os.environ.get("SLOTWISE_CA_FILE") or None
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it has no readable certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadInput(f"{ca_file}: cannot be the CA file: {cause}. Name the issuer's PEM file.") from None
    accept_older_authorities(context)
    return context


def accept_older_authorities(context: ssl.SSLContext) -> None:
    """Let the context trust a CA that has no key usage extension, as Go and curl do.

    Python refuses such a CA from 3.13 on, but older clusters have them, and `openssl req -x509` makes them.
    Signatures, names, dates and any key usage that a certificate does state are still checked.
    """
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT


def context_trusting_certificate(certificate: bytes) -> ssl.SSLContext:
    """Return a context that trusts just this DER certificate, whoever signed it and whatever names it has."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The chain need not end at a root.
    context.load_verify_locations(cadata=certificate)
    return context
