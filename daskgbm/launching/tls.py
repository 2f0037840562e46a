"""A cluster's TLS key: one PEM file with a self-signed certificate and its key, the same for every role."""

import os
import ssl
from pathlib import Path

from distributed import Security

from daskgbm.errors import InputError


def generate_key() -> str:
    made = Security.temporary()
    return f"{made.tls_ca_file}{made.tls_client_key}"


def store_key(pem: str, folder: Path) -> Path:
    """Keys reach other processes as a file that only the user can read, never as an argument or a setting."""
    path = folder / "tls-key.pem"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        stream.write(pem)
    return path


def check_key(path: Path) -> None:
    try:
        ssl.create_default_context(cafile=path).load_cert_chain(path, password="")
    except OSError as error:
        raise InputError(f"{path} must be a PEM file with a certificate and its unencrypted key: {error}") from None


def make_security(key: Path | None) -> Security:
    path = None if key is None else str(key)
    roles = {f"tls_{role}_{part}": path for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    return Security(require_encryption=key is not None, tls_ca_file=path, **roles)
