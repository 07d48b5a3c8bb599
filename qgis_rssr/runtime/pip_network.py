"""QGIS's proxy and trusted certificates, converted to settings for pip and uv.

They are passed in environment variables, because other users can read a process's command line.
"""

from __future__ import annotations

import importlib.util
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote, urlsplit

from qgis.core import QgsApplication, QgsNetworkAccessManager
from qgis.PyQt.QtNetwork import QNetworkProxy

CERTIFICATE_VARIABLES = ("PIP_CERT", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


@dataclass(frozen=True)
class PipNetworkConfig:
    """The proxy and the CA certificates for pip."""

    proxy_url: str = field(repr=False)
    password: str = field(repr=False)
    no_proxy_hosts: tuple[str, ...]
    certificates_pem: bytes = field(repr=False)

    def create_environment(self, directory: Path) -> dict[str, str]:
        """Write the CA bundle into `directory`, and return the variables to add to pip's environment."""
        bundle = directory / "certificates.pem"
        bundle.write_bytes(self.certificates_pem)
        variables = dict.fromkeys(CERTIFICATE_VARIABLES, str(bundle))
        if self.proxy_url:
            proxy = {"http_proxy": self.proxy_url, "https_proxy": self.proxy_url}
            proxy["no_proxy"] = ",".join(self.no_proxy_hosts)
            variables |= proxy | {name.upper(): value for name, value in proxy.items()}
        return variables

    def redact_password(self, text: str) -> str:
        """Return `text` with the proxy password masked, in plain and URL-encoded form."""
        for secret in (quote(self.password, safe=""), self.password) if self.password else ():
            text = text.replace(secret, "****")
        return text


def read_network_config() -> PipNetworkConfig:
    """Read the proxy and the trusted certificates from QGIS. Call this on the main thread."""
    manager = QgsNetworkAccessManager.instance()
    proxy = manager.fallbackProxy()
    hosts = [urlsplit(url if "//" in url else f"//{url}").hostname for url in manager.noProxyList()]
    return PipNetworkConfig(
        _format_proxy_url(proxy), proxy.password(), tuple(filter(None, hosts)), _read_certificates_pem()
    )


def _format_proxy_url(proxy: QNetworkProxy) -> str:
    """Return the URL of the proxy that QGIS resolved, or an empty string to leave detection to pip."""
    if not proxy.hostName():
        return ""
    credentials = (
        f"{quote(proxy.user(), safe='')}:{quote(proxy.password(), safe='')}@" if proxy.user() else ""
    )
    scheme = "socks5h" if proxy.type() == QNetworkProxy.ProxyType.Socks5Proxy else "http"
    host = f"[{proxy.hostName()}]" if ":" in proxy.hostName() else proxy.hostName()
    return f"{scheme}://{credentials}{host}:{proxy.port()}"


def _read_certificates_pem() -> bytes:
    """Return the CA certificates of the system and QGIS, together with pip's defaults."""
    files = [Path(os.environ[name]) for name in CERTIFICATE_VARIABLES if name in os.environ]
    if (pip := importlib.util.find_spec("pip")) and pip.origin:
        files.append(Path(pip.origin).parent / "_vendor" / "certifi" / "cacert.pem")
    file_contents = [path.read_bytes() for path in set(files) if path.is_file()]
    return b"\n".join([bytes(QgsApplication.authManager().trustedCaCertsPemText()), *file_contents])
