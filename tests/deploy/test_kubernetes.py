"""Manifests on a real control plane, with their pods run as processes. The tests go in order."""

import json
import os
import re
import shutil

import pytest

from steelyard.core.ledger_file import read_statement
from tests.deploy.cluster import PORT, Cluster
from tests.deploy.engine import Engine, resolve
from tests.deploy.images import ROOT
from tests.deploy.node import Node
from tests.deploy.watching import Watcher
from tests.processes import report_in, steelyard, wait_until, write_federation

DEMO = "steelyard-demo"


@pytest.fixture(scope="module")
def cluster(lab, program):
    program("prometheus")
    program("prometheus-upstream")  # Debian's is built without Kubernetes discovery
    return Cluster(lab, program)


@pytest.fixture(scope="module")
def node(cluster):
    assert cluster.kubectl("apply", "-k", ROOT / "k8s").stderr == ""  # no warning either
    node = Node(cluster, DEMO, {"--pace=5": "--pace=0.3"})
    node.run_until(lambda: report(node).get("status") == "finished")
    yield node
    for pod in node.pods.values():
        pod.container.stop()


def report(node):
    return report_in(node.claims["bundle-cloud-0"] / "runs" / "demo")


def test_the_demo_finishes(node):
    assert [entry["silos"] for entry in report(node)["rounds"]] == [9] * 50
    assert 1.99 < report(node)["epsilon"] <= 2


def test_the_restricted_profile_admits_every_pod_and_turns_another_away(cluster, node):
    assert len(cluster.call(f"/api/v1/namespaces/{DEMO}/pods")["items"]) == 16
    refused = cluster.kubectl("-n", DEMO, "run", "plain", "--image=none", code=1)
    assert 'violates PodSecurity "restricted' in refused.stderr


def test_every_pod_has_requests_and_finds_its_settings(cluster, node):
    for pod in cluster.call(f"/api/v1/namespaces/{DEMO}/pods")["items"]:
        for container in pod["spec"]["containers"] + pod["spec"].get("initContainers", []):
            assert set(container["resources"]["requests"]) == {"cpu", "memory"}
        for name in (v["configMap"]["name"] for v in pod["spec"]["volumes"] if "configMap" in v):
            assert cluster.call(f"/api/v1/namespaces/{DEMO}/configmaps/{name}")["data"]


def test_members_hold_no_token_and_the_job_cannot_read_secrets(cluster, node):
    assert node.pods["silo-asia-1"].container.execute("ls", "/var/run/secrets").returncode
    for account in "provision", "prometheus":
        question = ["get", "secrets", f"--as=system:serviceaccount:{DEMO}:{account}"]
        assert cluster.kubectl("-n", DEMO, "auth", "can-i", *question, code=1).stdout == "no\n"


def test_probes_pass_without_a_certificate(node):
    assert node.probe("cloud", "startup") and node.probe("aggregator-asia", "liveness")
    assert node.probe("silo-asia-1", "readiness")


def test_policies_let_a_silo_reach_its_own_aggregator_only(cluster, node):
    silo = node.hosts["silo-asia-1"]
    reached = {
        (name, port)
        for name, address in node.addresses.items()
        for port in (7400, 7401, 7402, 9090)
        if name != "silo-asia-1" and silo.reaches(address, port)
    }
    assert reached == {("aggregator-asia", 7400)}
    assert not silo.reaches(cluster.address, PORT)


def test_prometheus_discovers_the_pods_and_fills_the_dashboards(node):
    watcher = Watcher(node.hosts["grafana"], node.services)
    wait_until(lambda: watcher.now("count(steelyard_round == 50)") == {None: 13})
    assert set(watcher.now("up")) == set(node.pods) - {"provision", "prometheus"}
    assert set(watcher.now('up{job="cloud"}')) == {"cloud"}
    assert watcher.empty_queries("operator") == watcher.empty_queries("silo") == []
    assert len(watcher.rules()) == 10


def test_logs_are_json_and_name_run_round_and_member(node):
    for name, member in ("cloud", "cloud"), ("aggregator-asia", "asia"), ("silo-asia-1", "asia-1"):
        written = node.pods[name].container.log.splitlines()
        assert not [line for line in written if not line.startswith("{")]
        lines = list(map(json.loads, written))
        assert {line["member"] for line in lines} == {member}
        assert {line["round"] for line in lines} - {None} == set(range(1, 51))
        assert lines[-1]["run"] == report(node)["run"]


def test_applying_and_provisioning_again_replace_no_key(cluster, node):
    before = cluster.call(f"/api/v1/namespaces/{DEMO}/secrets")["items"]
    pods = {name: pod.uid for name, pod in node.pods.items() if name != "provision"}
    first = node.pods["provision"]
    cluster.kubectl("-n", DEMO, "delete", "job", "provision", "--wait=false")
    cluster.kubectl("-n", DEMO, "delete", "pod", first.name, "--wait=false")
    cluster.kubectl("apply", "-k", ROOT / "k8s")

    def has_run_again():
        job = node.pods["provision"]
        return job is not first and job.container and job.container.code == 0

    node.run_until(has_run_again)
    assert node.pods["provision"].container.log.count("kept the Secret") == 13
    assert cluster.call(f"/api/v1/namespaces/{DEMO}/secrets")["items"] == before
    assert all(node.pods[name].uid == uid for name, uid in pods.items())


def test_one_member_on_kubernetes_trains_with_others_under_compose(lab, cluster, program, tmp_path):
    """Through a first run, a file that asks for more, and the loss of the silo's volume."""
    file = write_federation(
        tmp_path,
        name="Año $2",
        regions={"Süd": [{"name": "São Paulo"}]},
        privacy={"epsilon": 1},
        training={"rounds": 2},
        network={"cloud": "cloud.example:8400", "aggregators": {"Süd": f"{cluster.address}:8400"}},
    )
    made = tmp_path / "$made here"
    steelyard("provision", file, "--out", made)
    (silo,), (aggregator,) = (made / "silos").iterdir(), (made / "aggregators").iterdir()
    for path in made.rglob("*"):
        os.chown(path, 1234, 1234)

    steelyard("render", "compose", made / "cloud", aggregator, "--out", tmp_path / "servers")
    project = resolve(
        program("docker-compose"), tmp_path / "servers", STEELYARD_BIND=cluster.address
    )
    engine = Engine(lab, project)

    def apply():
        steelyard("render", "kubernetes", silo, "--out", tmp_path / "silo", "--name", "member")
        assert cluster.kubectl("apply", "-k", tmp_path / "silo" / "k8s").stderr == ""

    def run(*words, **options):
        path = f"{node.tools}:{os.environ['PATH']}"
        with lab.hub.inside():
            return steelyard(*words, env=cluster.environment | {"PATH": path}, **options)

    def logs(text):
        pod = node.pods.get(name)
        return pod and pod.container and text in pod.container.log

    apply()
    node, name = Node(cluster, "member"), f"silo-{silo.name}"
    node.run_until(lambda: logs("Run `steelyard volume load`"))
    run("volume", "load", silo, "--namespace", "member")
    assert "moved to a cluster" in run("client", silo, code=3).stderr
    node.run_until(lambda: logs("dialling"))
    assert node.probe(name, "liveness") and not node.probe(name, "readiness")

    engine.up()
    node.run_until(lambda: engine.assert_running() and logs("the run has ended"))
    assert node.probe(name, "readiness")
    (out,) = (made / "cloud" / "runs").iterdir()
    assert [entry["silos"] for entry in report_in(out)["rounds"]] == [1, 1]
    volume = node.claims[f"bundle-{name}-0"]
    assert len(read_statement(volume / "ledger.sqlite").charges) == 2
    assert (volume / "ledger.sqlite").stat().st_mode & 0o777 == 0o600
    assert set(engine.stop().values()) == {0}

    text = (silo / "federation.yaml").read_text()
    (silo / "federation.yaml").write_text(text.replace("epsilon: 1.0", "epsilon: 2"))
    apply()
    node.run_until(lambda: logs("raises epsilon from 1 to 2"))
    advice = re.search(r"-c prepare -- (.*)`", node.pods[name].container.log)[1]
    assert node.pods[name].container.execute(*advice.split()).returncode == 0
    node.run_until(lambda: logs("dialling"))

    shutil.rmtree(node.claims.pop(f"bundle-{name}-0"))
    cluster.kubectl("-n", "member", "delete", "pod", f"{name}-0", "--wait=false")
    node.run_until(lambda: logs("the volume is empty"))
    run("volume", "load", silo, "--namespace", "member")
    node.run_until(lambda: logs("the ledger is missing"))  # and never a fresh budget


def test_a_whole_federation_and_a_server_alone_are_admitted(cluster, tmp_path):
    region = "x" * 40  # the longest name that is kept as it is
    network = {"cloud": "cloud.example:443", "aggregators": {region: "[2001:db8::1]:8400"}}
    file = write_federation(
        tmp_path, regions={region: 1, "NO": 1}, privacy={"epsilon": 1}, network=network
    )
    steelyard("render", "kubernetes", file, "--out", tmp_path / "whole", "--name", "whole")
    aggregator = tmp_path / "whole" / "bundles" / "aggregators" / region
    steelyard("render", "kubernetes", aggregator, "--out", tmp_path / "part", "--name", "part")
    for name, count in ("whole", 7), ("part", 3):
        assert cluster.kubectl("apply", "-k", tmp_path / name / "k8s").stderr == ""
        path = f"/api/v1/namespaces/{name}/pods"
        wait_until(lambda path=path, count=count: len(cluster.call(path)["items"]) == count, 60)
    outside = cluster.call(f"/api/v1/namespaces/part/services/outside-aggregator-{region}")["spec"]
    assert (outside["type"], outside["ports"][0]["port"]) == ("LoadBalancer", 8400)
