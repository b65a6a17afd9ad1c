"""The checked-in Compose project, run from `docker compose config`. The tests go in order."""

import json
import re
import subprocess

import pytest

from steelyard.core.ledger_file import read_statement
from tests.deploy.engine import Engine, resolve
from tests.deploy.images import ROOT
from tests.deploy.watching import Watcher
from tests.processes import report_in, wait_until

SILO, AGGREGATOR = "silo-asia-1", "aggregator-asia"


@pytest.fixture(scope="module")
def project(program):
    return resolve(program("docker-compose"), ROOT, STEELYARD_PACE="0.4")


@pytest.fixture(scope="module")
def engine(lab, project, program):
    program("prometheus")
    engine = Engine(lab, project)
    engine.up()
    wait_until(lambda: engine.assert_running() and report(engine).get("status") == "finished", 900)
    return engine


@pytest.fixture(scope="module")
def watcher(engine):
    watcher = Watcher(engine.hosts["grafana"], engine.names_known_to("grafana"))
    wait_until(lambda: watcher.now("count(steelyard_round == 50)") == {None: 13})
    return watcher


def report(engine):
    return report_in(engine.volumes["cloud"] / "runs" / "demo")


def members(project):
    return [name for name in project["services"] if re.match("cloud|aggregator|silo", name)]


def test_published_ports_bind_to_loopback(project):
    ports = [port for service in project["services"].values() for port in service.get("ports", [])]
    assert {(port["host_ip"], port["published"]) for port in ports} == {
        ("127.0.0.1", "3000"),
        ("127.0.0.1", "9090"),
    }


def test_the_run_finishes_with_every_silo_in_every_round(engine):
    done = report(engine)
    assert [entry["silos"] for entry in done["rounds"]] == [9] * 50
    assert 1.99 < done["epsilon"] <= 2
    assert done["accuracy"] > 0.7  # the larger class alone gives 0.63
    assert (engine.volumes["cloud"] / "runs" / "demo" / "model.safetensors").exists()


def test_every_member_names_itself_the_run_and_the_fingerprint(engine, project, watcher):
    done = report(engine)
    for name in members(project):
        log = engine.containers[name].log
        assert f"fingerprint {done['fingerprint']}" in log
        assert f" info {name.replace('-', ' ', 1)} run={done['run'][:8]} round=50: " in log


def test_a_container_sees_no_key_but_its_own(engine):
    find = ["find", "/bundle", "/testbed", "/tmp", "-name", "*.key", "-o", "-name", "*.npz"]
    for name, files in {
        SILO: {"tls.key", "identity.key", "sealed-rows.npz"},
        AGGREGATOR: {"tls.key"},
        "cloud": {"tls.key", "test.npz"},
    }.items():
        found = engine.containers[name].execute(*find).stdout.split()
        assert set(found) == {f"/bundle/{file}" for file in files}


def test_each_member_has_a_volume_to_itself(project):
    mounted = [
        mount["source"]
        for name, service in project["services"].items()
        for mount in service["volumes"]
        if name != "provision" and mount["type"] == "volume"
    ]
    assert sorted(mounted) == sorted([*members(project), "prometheus"])


def test_a_silo_reaches_its_own_aggregator_and_no_other_server(engine):
    ports = {"cloud": 7400, "prometheus": 9090}
    ports |= {name: 7400 for name in engine.hosts if name.startswith("aggregator")}
    for silo in (name for name in engine.hosts if name.startswith("silo")):
        reached = {
            name
            for name, port in ports.items()
            for address in engine.hosts[name].addresses.values()
            if engine.hosts[silo].reaches(address, port)
        }
        assert reached == {f"aggregator-{silo.split('-')[1]}"}


def test_the_aggregator_runs_without_torch(engine):
    listed = engine.containers[AGGREGATOR].execute("find", "/venv/lib", "-maxdepth", "3").stdout
    assert "/grpc\n" in listed
    assert not re.search("torch|sklearn|scipy|dp_accounting", listed)


def test_health_checks_pass(engine):
    assert all(engine.is_healthy(name) for name in ("cloud", AGGREGATOR, SILO))


def test_prometheus_is_published_and_scrapes_everyone(lab, project, watcher):
    assert "Ready" in lab.hub.get("127.0.0.1", 9090, "/-/ready")
    assert set(watcher.now("max_over_time(up[1m]) == 1")) == {f"{n}:7401" for n in members(project)}


@pytest.mark.parametrize("dashboard, silo", [("operator", ""), ("silo", ".+"), ("silo", "asia-1")])
def test_every_dashboard_query_returns_data(watcher, dashboard, silo):
    assert watcher.empty_queries(dashboard, silo) == []


def test_the_graphs_move_and_end_at_the_reports_values(engine, watcher):
    (epsilons,) = watcher.history('max(steelyard_epsilon_spent{pool!=""})')
    assert len(set(epsilons)) >= 3 and epsilons == sorted(epsilons)
    assert epsilons[-1] == pytest.approx(report(engine)["epsilon"])
    assert len(watcher.silos()) == 9


def is_of_studies(metric):
    """The demo has one task. The tests of a standing federation hold its members to these."""
    return metric.startswith("steelyard_stud")


def test_alerts_evaluate_on_metrics_that_exist(watcher):
    def firing():
        return {rule["name"] for rule in watcher.rules() if rule["state"] == "firing"}

    assert wait_until(firing) == {"SteelyardBudgetNearlySpent"}
    for rule in watcher.rules():
        assert rule["health"] == "ok"
        for metric in re.findall(r"steelyard_\w+", rule["query"]):
            assert is_of_studies(metric) or watcher.now(metric), metric


def test_promtool_accepts_the_metrics_and_the_docs_list_them(engine, program):
    served, names = set(), engine.names_known_to("prometheus")
    for name in "cloud", AGGREGATOR, SILO:
        text = engine.hosts["prometheus"].get(names[name], 7401, "/metrics")
        subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)
        served |= set(re.findall(r"# TYPE (\w+)", text))
    page = (ROOT / "docs" / "monitoring.md").read_text()
    listed = set(re.findall(r"`(steelyard_\w+)`", page))
    assert served <= listed and all(map(is_of_studies, listed - served))


def test_sigterm_stops_everyone_cleanly_and_a_second_up_spends_nothing(engine, watcher):
    before, bundle = report(engine), engine.volumes[SILO]
    key, ledger = (bundle / "identity.key").read_bytes(), read_statement(bundle / "ledger.sqlite")
    assert set(engine.stop().values()) == {0}

    engine.up("provision", "cloud", AGGREGATOR, SILO)
    assert "the run has finished" in engine.containers["provision"].log
    assert "docker compose down --volumes" in engine.containers["provision"].log
    wait_until(lambda: engine.assert_running() and "has ended" in engine.containers[SILO].log)
    address = engine.names_known_to("prometheus")["cloud"]
    assert "steelyard_round 50.0" in engine.hosts["prometheus"].get(address, 7401, "/metrics")
    assert json.dumps(report(engine)) == json.dumps(before)
    assert (bundle / "identity.key").read_bytes() == key
    assert read_statement(bundle / "ledger.sqlite") == ledger
