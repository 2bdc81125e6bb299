"""One set of credentials for two clients: deltalake reads a table's log, and fsspec its files.

They name the same settings differently, and users know one spelling or the other.
"""

from collections.abc import Mapping
from typing import Any

Options = Mapping[str, Any] | None

# fsspec's name -> deltalake's names, without the cloud's prefix. The first is the one to send.
_S3 = {
    "key": ("access_key_id",),
    "secret": ("secret_access_key",),
    "token": ("session_token",),
    "endpoint_url": ("endpoint_url", "endpoint"),
    "region_name": ("region", "default_region"),
    "profile": ("profile",),
    "anon": ("skip_signature",),
    "requester_pays": ("request_payer",),
}
_AZURE = {
    "account_name": ("storage_account_name",),
    "account_key": ("storage_account_key", "storage_access_key"),
    "sas_token": ("storage_sas_token", "storage_sas_key"),
    "client_id": ("client_id", "storage_client_id"),
    "client_secret": ("client_secret", "storage_client_secret"),
    "tenant_id": ("tenant_id", "storage_tenant_id"),
    "anon": ("skip_signature",),
}
_GOOGLE = {"token": ("service_account", "service_account_path", "application_credentials")}
_CLOUDS: dict[str, tuple[str, Mapping[str, tuple[str, ...]]]] = {
    **dict.fromkeys(("s3", "s3a"), ("aws_", _S3)),
    **dict.fromkeys(("az", "abfs", "abfss", "adl"), ("azure_", _AZURE)),
    **dict.fromkeys(("gs", "gcs"), ("google_", _GOOGLE)),
}
_FLAGS = ("anon", "requester_pays")
_DELTALAKE_ONLY = ("allow_http", "conditional_put", "timeout", "connect_timeout")


def for_fsspec(url: str, options: Options) -> Options:
    """The options, with any of deltalake's translated, or left out if fsspec has no such thing."""
    if not options or (cloud := _CLOUDS.get(url.partition("://")[0])) is None:
        return options
    prefix, names = cloud
    ours = {theirs: name for name, spellings in names.items() for theirs in spellings}
    result: dict[str, Any] = {}
    for given, value in options.items():
        if name := ours.get(given.lower().removeprefix(prefix)):
            result[name] = str(value).lower() == "true" if name in _FLAGS else value
        elif not given.lower().startswith(prefix) and given.lower() not in _DELTALAKE_ONLY:
            result[given] = value
    if region := result.pop("region_name", None):
        result["client_kwargs"] = {"region_name": region, **result.get("client_kwargs", {})}
    return result


def for_deltalake(url: str, options: Options) -> dict[str, str] | None:
    if not options or (cloud := _CLOUDS.get(url.partition("://")[0])) is None:
        return None
    prefix, names = cloud
    result = {}
    for given, value in {**options.get("client_kwargs", {}), **options}.items():
        if isinstance(value, str | bool | int):
            name = (prefix + names[given][0]).upper() if given in names else given
            result[name] = str(value).lower() if isinstance(value, bool) else str(value)
    # fsspec takes an address that starts with http:// at its word, and deltalake asks twice.
    if any("endpoint" in k.lower() and v.startswith("http://") for k, v in result.items()):
        result.setdefault("AWS_ALLOW_HTTP" if prefix == "aws_" else "allow_http", "true")
    return result
