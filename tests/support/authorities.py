"""A certificate authority like those of older clusters."""

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization


def authority_without_key_usage():
    modern = trustme.CA()
    certificate = x509.load_pem_x509_certificate(modern.cert_pem.bytes())
    key = serialization.load_pem_private_key(modern.private_key_pem.bytes(), None)
    older = x509.CertificateBuilder(
        certificate.issuer,
        certificate.subject,
        certificate.public_key(),
        certificate.serial_number,
        certificate.not_valid_before_utc,
        certificate.not_valid_after_utc,
        [extension for extension in certificate.extensions if extension.oid != x509.KeyUsage.oid],
    ).sign(key, hashes.SHA256())
    return trustme.CA.from_pem(older.public_bytes(serialization.Encoding.PEM), modern.private_key_pem.bytes())
