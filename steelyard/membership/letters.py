"""Setting up with one public file from each organisation to the organiser, and one back.

An organisation's folder holds a bundle for each of its roles, under that role's name.
"""

import datetime
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from cryptography import x509
from pydantic import Field

from steelyard.config import Federation, render_federation
from steelyard.config.federation import Address, Silo
from steelyard.config.fields import Name, Section
from steelyard.config.loading import validate_federation
from steelyard.config.topology import Topology
from steelyard.core.errors import InputError
from steelyard.core.files import read_file, write_file
from steelyard.membership import bundle
from steelyard.membership.bundle import Bundle
from steelyard.membership.enrolment import Request, enrol_server, enrol_signer
from steelyard.wire.certificates import Authority, Member, Role, pem

ROLES: tuple[Role, ...] = "cloud", "aggregator", "silo", "analyst"


class Application(Section):
    """What an organisation will run, with a signing request for each."""

    name: Name
    region: Name
    silo: Silo | None = None
    analyst: Name | None = None
    cloud: Address | None = None
    aggregator: Address | None = None
    requests: dict[Role, str] = Field(default_factory=dict)


class Welcome(Section):
    federation: str
    authority: str
    certificates: dict[Role, str] = Field(min_length=1)


def apply(folder: Path, application: Application) -> Application:
    """Make the keys that are missing. The silo's `data` starts from the working directory."""
    requests, silo = {}, application.silo
    for role in (role for role in ROLES if getattr(application, role)):
        if role in ("silo", "analyst"):
            enrol_signer(folder / role, role)
        else:
            enrol_server(folder / role, Member(role, application.region * (role != "cloud")))
        requests[role] = (folder / role / bundle.REQUEST).read_text()
    if not requests:
        raise InputError(
            "name what this organisation runs: --data, --cloud, --aggregator or --analyst."
        )
    if silo and silo.data:
        silo = silo.model_copy(update={"data": os.path.relpath(silo.data, folder / "silo")})
    return application.model_copy(update={"silo": silo, "requests": requests})


def federation_of(terms: Any, applications: Mapping[Path, Application], source: str) -> Federation:
    """`terms` is the content of a federation file that lists no members."""
    if not isinstance(terms, dict) or {"regions", "analysts", "network"} & terms.keys():
        raise InputError(
            f"{source}: give `name` and `privacy` here. Members come from their files."
        )
    regions: dict[str, list[dict[str, Any]]] = {}
    analysts, servers, names = [], dict[Member, str](), set()
    for path, own in applications.items():
        if own.name in names:
            raise InputError(f"{path}: two organisations are called `{own.name}`. Keep one.")
        names.add(own.name)
        for role, request in _requests(path, own).items():
            key = {"key": request.claim.get("identity")}
            if role == "silo" and own.silo:
                silo = own.silo.model_dump(exclude_none=True, exclude_defaults=True)
                regions.setdefault(own.region, []).append(silo | key)
            elif role == "analyst":
                analysts.append({"name": own.analyst} | key)
            elif (server := Member(role, own.region * (role != "cloud"))) in servers:
                raise InputError(f"{path}: another organisation runs {server} too. Keep one.")
            else:
                servers[server] = getattr(own, role)
    for server in Member("cloud"), *(Member("aggregator", region) for region in regions):
        if server not in servers:
            raise InputError(
                f"nobody runs {server}. One must enrol with --{server.role} HOST:PORT."
            )
    aggregators = {server.region: address for server, address in servers.items() if server.region}
    network = {"cloud": servers[Member("cloud")], "aggregators": aggregators}
    content = terms | {"regions": regions, "analysts": analysts, "network": network}
    return Topology(_standing(validate_federation(content, source))).federation


def welcome(
    federation: Federation, authority: Authority, path: Path, own: Application, days: int
) -> Welcome:
    life, certificates = datetime.timedelta(days), {}
    for role, request in _requests(path, own).items():
        issued = authority.issue(request.member_of(federation), request.key, life)
        certificates[role] = pem(issued).decode()
    return Welcome(
        federation=render_federation(federation),
        authority=pem(authority.certificate).decode(),
        certificates=certificates,
    )


def examine(folder: Path, letter: Welcome) -> Federation:
    """It raises unless the file fits this folder's keys. Nothing there is changed."""
    with tempfile.TemporaryDirectory(dir=folder) as trial:
        for role in letter.certificates:
            if not _certifies(letter.certificates[role], folder / role / bundle.REQUEST):
                raise InputError(
                    f"{folder / role}: the file is not for its keys. Ask the organiser for this "
                    "organisation's own."
                )
            Path(trial, role).mkdir()
            for name in bundle.TLS_KEY, bundle.IDENTITY:
                Path(trial, role, name).symlink_to((folder / role / name).resolve())
        for own in unpack(Path(trial), letter):
            if own.holder.role == "analyst":
                own.analyst_name()
            elif own.holder.silo and own.silo_name() != own.holder.silo:
                raise InputError("the file has this silo's key under another name.")
        return _standing(own.federation)


def unpack(folder: Path, letter: Welcome) -> Sequence[Bundle]:
    for role, certificate in letter.certificates.items():
        write_file(folder / role / bundle.FEDERATION, letter.federation.encode())
        write_file(folder / role / bundle.AUTHORITY, letter.authority.encode())
        write_file(folder / role / bundle.CERTIFICATE, certificate.encode())
    return [Bundle(folder / role) for role in letter.certificates]


def is_ours(folder: Path, own: Application) -> bool:
    paths = {folder / role / bundle.REQUEST: text for role, text in own.requests.items()}
    return bool(paths) and all(
        path.exists() and path.read_text() == text for path, text in paths.items()
    )


def _standing(federation: Federation) -> Federation:
    """The fingerprint covers no task, and joining would approve one unseen."""
    if federation.task:
        raise InputError("task: the federation file may have none. An analyst submits each study.")
    return federation


def _requests(path: Path, own: Application) -> dict[Role, Request]:
    found = {role: Request.parse(text.encode(), path) for role, text in own.requests.items()}
    claimed = {request.claim.get("role") for request in found.values()}
    if claimed != {role for role in ROLES if getattr(own, role)} or any(
        r.claim["role"] != k for k, r in found.items()
    ):
        raise InputError(f"{path}: this is not what `steelyard enrol` wrote. Ask for it again.")
    return found


def _certifies(certificate: str, request: Path) -> bool:
    try:
        key = x509.load_pem_x509_certificate(certificate.encode()).public_key()
    except ValueError:
        return False
    return request.exists() and Request.parse(read_file(request), request).key == key
