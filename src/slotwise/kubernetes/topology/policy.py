"""Reads the kubelet's topology policy. A token goes only to a kubelet whose certificate has been checked."""

import re
import ssl
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx2

from slotwise.client import tls
from slotwise.client.local_files import read_word
from slotwise.formats.fields import Field
from slotwise.formats.syntax import parse_file
from slotwise.kubernetes.topology.scan_results import TopologyPolicy
from slotwise.kubernetes.topology.settings import ExporterSettings
from slotwise.model.errors import BadInput, Unavailable

_TIMEOUT_SECONDS = 10
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.DOTALL)
_IGNORE_DATES = 0x200000  # This is OpenSSL's X509_V_FLAG_NO_CHECK_TIME, for which `ssl` has no name.


def read_policy(settings: ExporterSettings) -> TopologyPolicy:
    """Read the policy from /configz, or from the kubelet's config file."""
    uri = settings.config_uri
    if (parts := urlsplit(uri)).scheme == "file":
        try:
            data = Path(unquote(parts.netloc + parts.path)).read_bytes()
        except OSError as error:
            raise BadInput(f"{uri}: cannot be read: {error.strerror}. Check --kubelet-config-uri.") from None
    else:
        data = _fetch_config(settings)
    document = Field(parse_file(data, uri), uri)
    config = document["kubeletconfig"] or document
    name, scope = config["topologyManagerPolicy"], config["topologyManagerScope"]
    return TopologyPolicy(name.text() if name.value else "none", scope.text() if scope.value else "container")


def _fetch_config(settings: ExporterSettings) -> bytes:
    """Get /configz, trying each way to trust the kubelet's certificate until one works."""
    uri, token = settings.config_uri, read_word(settings.token_file)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    cause = "there is nothing to check it against"
    for context in _tls_contexts(settings):
        try:
            reply = httpx2.get(
                uri, headers=headers, verify=context, timeout=_TIMEOUT_SECONDS, trust_env=False
            )
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            if "CERTIFICATE_VERIFY_FAILED" not in (cause := str(error)):
                raise Unavailable(f"no answer from {uri}: {error}. Check --kubelet-config-uri.") from None
            continue
        if not reply.is_success:
            advice = "Its token needs `get` on nodes/configz: see --api-auth-token-file."
            raise Unavailable(f"{uri} answered {reply.status_code}. {advice}")
        return reply.content
    raise Unavailable(
        f"the certificate of {uri} is not trusted, so no token was sent: {cause}. Give the kubelet's own "
        "with --kubelet-certificate (the chart's topology.kubeletCertificate), or its issuer's with "
        "--kubelet-ca-file."
    )


def _tls_contexts(settings: ExporterSettings) -> Iterator[ssl.SSLContext]:
    """Yield a context for the given CA, or else for the kubelet's own certificate and the cluster's CA."""
    if settings.ca_file:
        yield tls.context_trusting_authorities(settings.ca_file)
        return
    with suppress(OSError, ValueError):
        # Only the first is trusted, because an issuer that follows it may have signed for others too.
        if certificate := _PEM_CERTIFICATE.search(settings.certificate.read_text()):
            pinned_context = tls.context_trusting_certificate(ssl.PEM_cert_to_DER_cert(certificate[0]))
            pinned_context.verify_flags |= _IGNORE_DATES  # A kubelet never renews one that it has signed.
            yield pinned_context
    with suppress(BadInput):
        yield tls.context_trusting_authorities(settings.token_file.with_name("ca.crt"))
