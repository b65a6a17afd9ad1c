"""The federation that `docker compose up` and `kubectl apply -k k8s` run."""

import json
import logging
import tempfile
from pathlib import Path

from steelyard.config import Federation, load_federation, parse_federation
from steelyard.core.files import read_file
from steelyard.deploy.stack import Stack, default_name
from steelyard.membership.bundle import REPORT
from steelyard.testbed.demo import FEDERATION, write_demo
from steelyard.testbed.layout import SOURCE, Layout
from steelyard.testbed.provisioning import provision, upgrade
from steelyard.wire.certificates import CLOUD

PACE_SECONDS = 5

log = logging.getLogger(__name__)


def demo_federation(pace: float = PACE_SECONDS) -> Federation:
    """The built-in task with few silos, as each is a container. So few cannot hide a whole silo
    at a useful accuracy, and they hide each row instead."""
    return parse_federation(FEDERATION).changed(
        regions={"europe": 4, "americas": 3, "asia": 2},
        privacy={"epsilon": 2, "unit": "record"},
        training={"rounds": 50, "pace": pace},
    )


def demo_stack(name: str | None, registry: str) -> Stack:
    federation = demo_federation()
    return Stack(name or default_name(federation), federation, {}, registry)


def provision_demo(out: Path, pace: float) -> Layout:
    """Provision `out` once. After that, say what starting again will do."""
    layout = Layout(out)
    if not (out / SOURCE).exists():
        with tempfile.TemporaryDirectory() as folder:
            provision(demo_federation(pace), write_demo(Path(folder)).parent, out)
        log.info("made keys, certificates and ledgers for a new run")
        return layout
    upgrade(load_federation(out / SOURCE), layout)
    log.info("the keys and ledgers from before are kept")
    report = layout.folder(CLOUD) / demo_stack(None, "").run_folder / REPORT
    if report.exists():
        done = len(json.loads(read_file(report))["rounds"])
        if done < load_federation(out / SOURCE).rounds:
            log.info("the run goes on after round %d", done)
        else:
            log.info("the run has finished: its results are served again, and nothing is spent")
        log.info("to start over, run `docker compose down --volumes`")
    return layout
