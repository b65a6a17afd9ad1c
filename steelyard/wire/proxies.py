"""gRPC dials through the proxy that the environment names, and does not say so when that fails."""

import os

_VARIABLES = "grpc_proxy", "https_proxy", "http_proxy"  # gRPC takes the first that is set


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0]
    return host in ("localhost", "[::1]") or host.startswith("127.")


def proxy_hint(address: str) -> str:
    """To follow the cause of a failed link. The variable's value may hold a password."""
    variable = next((name for name in _VARIABLES if name in os.environ), None)
    host = address.rpartition(":")[0].strip("[]")
    listed = os.environ.get("no_grpc_proxy", os.environ.get("no_proxy", "")).split(",")  # noqa: SIM112
    exempt = any(host.endswith(entry) for entry in filter(None, map(str.strip, listed)))
    if not (variable and os.environ[variable]) or exempt or is_loopback(address):
        return ""
    return (
        f". `{variable}` is set, so the link goes through that proxy. To dial directly, add {host} "
        "to `no_proxy`"
    )
