"""A cluster's TLS key.

The key is one PEM file, with a self-signed certificate and its private key. The scheduler, the workers and the clients
all use that file. Wherever this package takes a ``key``, it is the file's path, and ``None`` means no TLS.
"""

import os
import ssl
from pathlib import Path

from distributed import Security

from daskgbm.errors import InputError
from daskgbm.launching.tls_errors import isolate_tls_errors

NO_TLS_WARNING = "Warning: this cluster has no TLS, so anyone who can reach its ports can run code on it."


def generate_key() -> str:
    """Return the PEM text of a new certificate and its private key."""
    security = Security.temporary()
    return f"{security.tls_ca_file}{security.tls_client_key}"


def store_key(pem: str, folder: Path) -> Path:
    """Write the key to a new file that only the user can read, and return its path.

    Other processes get the key as this file, and never in an argument or a setting.
    """
    path = folder / "tls-key.pem"
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as stream:
        stream.write(pem)
    return path


def check_key(path: Path) -> None:
    """Raise `InputError` if the file is not a usable key."""
    try:
        ssl.create_default_context(cafile=path).load_cert_chain(path, password="")
    except OSError as error:
        raise InputError(f"{path} must be a PEM file with a certificate and its unencrypted key: {error}") from None


def make_security(key: Path | None) -> Security:
    """Return Dask's security settings, with the same key for every role, and prepare this process for using them."""
    if key is not None:
        isolate_tls_errors()
    path = None if key is None else str(key)
    files = {f"tls_{role}_{part}": path for role in ("client", "scheduler", "worker") for part in ("cert", "key")}
    return Security(require_encryption=key is not None, tls_ca_file=path, **files)


def choose_protocol(key: Path | None) -> str:
    return "tcp" if key is None else "tls"


def add_protocol(address: str, key: Path | None) -> str:
    """Turn ``HOST:PORT`` into a Dask address."""
    return f"{choose_protocol(key)}://{address}"
