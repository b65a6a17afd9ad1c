"""A stack as a Docker Compose project."""

import os
from pathlib import Path

from steelyard.deploy import monitoring
from steelyard.deploy.demo import PACE_SECONDS
from steelyard.deploy.documents import Document, Files, as_yaml
from steelyard.deploy.stack import (
    BUNDLE,
    HEALTH_PORT,
    LINK_PORT,
    METRICS_PORT,
    STOP_SECONDS,
    TESTBED,
    Stack,
    image_stage,
)
from steelyard.membership.bundle import Layout, slug
from steelyard.wire.certificates import CLOUD, Member

_HARDENED: Document = {
    "read_only": True,
    "tmpfs": ["/tmp"],
    "cap_drop": ["ALL"],
    "security_opt": ["no-new-privileges:true"],
    "logging": {"driver": "local"},  # which rotates
}
_LISTENER = "prometheus-listener"
_DEMO_ADVICE = f"""\
`docker compose up`, then watch http://127.0.0.1:{monitoring.GRAFANA_PORT}.
`docker compose down --volumes` starts over."""


def demo_files(stack: Stack) -> Files:
    """A one-shot service fills a volume for each member, which only that member also mounts."""
    layout = Layout(Path(TESTBED))
    folders = {name: layout.folder(member).as_posix() for member, name in stack.members.items()}
    provision = {
        "build": _build("provisioner", VOLUMES=" ".join(folders.values())),
        "command": ["volume", "demo", TESTBED, f"--pace=${{STEELYARD_PACE:-{PACE_SECONDS}}}"],
        "network_mode": "none",
        "volumes": [f"testbed:{TESTBED}", *(f"{name}:{path}" for name, path in folders.items())],
    }
    services = {"provision": provision | _HARDENED}
    for member, name in stack.members.items():
        service = {"build": _build(image_stage(member))} | _member_service(stack, member)
        service["volumes"] = [f"{name}:{BUNDLE}{':ro' if member.role == 'aggregator' else ''}"]
        service["depends_on"]["provision"] = {"condition": "service_completed_successfully"}
        services[name] = service
    return _project(stack, services, ["testbed", *folders], "on-failure", _DEMO_ADVICE)


def bundle_files(stack: Stack, out: Path) -> Files:
    """Each member's folder is mounted where it lies, so there is never a second ledger."""
    services = {}
    for member, name in stack.members.items():
        folder = stack.bundles[member].folder
        service = {"image": stack.image(member)} | _member_service(stack, member)
        source = os.path.relpath(folder.resolve(), out.resolve())
        service["volumes"] = [_bind(source, BUNDLE) | {"read_only": member.role == "aggregator"}]
        if (owner := folder.stat()).st_uid:  # never root, who hands the folder over instead
            service["user"] = f"{owner.st_uid}:{owner.st_gid}"
        # Compose restarts a container whose settings changed, and does not look into mounts.
        service["labels"] = {"steelyard.revision": stack.bundles[member].revision}
        services[name] = service
    return _project(stack, services, [], "unless-stopped", "")


def _member_service(stack: Stack, member: Member) -> Document:
    networks = [] if member.role == "silo" else ["backbone"]
    if member != CLOUD:
        networks.append(f"region-{slug(member.region)}")
    inward_port = stack.inward_port(member)
    if inward_port or stack.outward_port(member):
        networks.append(f"outside-{stack.members[member]}")
    clients = [stack.members[c] for c in stack.clients_of(member) if c in stack.members]
    service = {
        "command": stack.arguments(member),
        "networks": networks,
        # This makes servers stop first, so that a round that is being paid for is not lost.
        "depends_on": {client: {"condition": "service_started"} for client in clients},
        "healthcheck": {
            "test": ["CMD", "steelyard", "health", str(HEALTH_PORT)],
            "start_period": "10m",
        },
        "stop_grace_period": f"{STOP_SECONDS}s",
        "init": True,
    }
    if inward_port:
        service["ports"] = [f"${{STEELYARD_BIND:-127.0.0.1}}:{inward_port}:{LINK_PORT}"]
    return service | _HARDENED


def _project(
    stack: Stack, services: dict[str, Document], volumes: list[str], restart: str, advice: str
) -> Files:
    used = dict.fromkeys(n for service in services.values() for n in service.get("networks", ()))
    inner = [name for name in used if not name.startswith("outside-")]
    services = services | {"prometheus": _prometheus(inner), "grafana": _grafana(stack)}
    for name in [*stack.members.values(), "prometheus", "grafana"]:
        services[name]["restart"] = restart
    project = {
        "name": stack.name,
        "services": {n: {k: v for k, v in s.items() if v} for n, s in services.items()},
        "networks": {name: {"internal": name in inner} for name in [*used, "monitoring"]},
        "volumes": {name: {} for name in [*volumes, "prometheus"]},
    }
    targets: dict[str, list[str]] = {}
    for member, name in stack.members.items():
        targets.setdefault(member.role, []).append(f"{name}:{METRICS_PORT}")
    jobs = [{"job_name": r, "static_configs": [{"targets": t}]} for r, t in targets.items()]
    return monitoring.shared_files() | {
        "monitoring/prometheus.yml": monitoring.prometheus_settings(jobs),
        "docker-compose.yml": as_yaml(project, advice=advice),
    }


def _prometheus(scraped: list[str]) -> Document:
    """It dials into every member's network, but listens only on Grafana's."""
    port = monitoring.PROMETHEUS_PORT
    return {
        "image": monitoring.PROMETHEUS_IMAGE,
        "user": f"{monitoring.PROMETHEUS_USER}:{monitoring.PROMETHEUS_USER}",
        "command": [
            *monitoring.PROMETHEUS_ARGUMENTS,
            f"--web.listen-address={_LISTENER}:{port}",
            "--log.level=warn",
        ],
        "networks": {"monitoring": {"aliases": [_LISTENER]}} | {name: {} for name in scraped},
        "ports": [f"127.0.0.1:${{STEELYARD_PROMETHEUS_PORT:-{port}}}:{port}"],
        "volumes": [
            _bind("monitoring", monitoring.PROMETHEUS_SETTINGS),
            f"prometheus:{monitoring.PROMETHEUS_DATA}",
        ],
    } | _HARDENED


def _grafana(stack: Stack) -> Document:
    port, mounts = monitoring.GRAFANA_PORT, monitoring.GRAFANA_MOUNTS
    service = {
        "image": monitoring.GRAFANA_IMAGE,
        "user": str(monitoring.GRAFANA_USER),
        "environment": monitoring.grafana_environment(stack),
        "networks": ["monitoring"],
        "ports": [f"127.0.0.1:${{STEELYARD_GRAFANA_PORT:-{port}}}:{port}"],
        "volumes": [_bind(f"monitoring/grafana/{name}", path) for name, path in mounts.items()],
    }
    scratch = f"{monitoring.GRAFANA_DATA}:uid={monitoring.GRAFANA_USER},mode=0700"
    return service | _HARDENED | {"tmpfs": ["/tmp", scratch]}


def _build(stage: str, **arguments: str) -> Document:
    index = {"PIP_EXTRA_INDEX_URL": "${PIP_EXTRA_INDEX_URL:-}"}
    return {"context": ".", "target": stage, "args": index | arguments}


def _bind(source: str, target: str) -> Document:
    return {
        "type": "bind",
        "source": f"./{source.replace('$', '$$')}",  # Compose would expand a single one
        "target": target,
        "read_only": True,
        "bind": {"create_host_path": False},
    }
