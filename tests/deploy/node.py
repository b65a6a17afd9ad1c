"""Standing in for a kubelet and a network plugin: runs the pods that the controllers create."""

import base64
import os
import shlex
import sys
import time
from collections import defaultdict

from tests.deploy.cluster import NETWORK, PORT
from tests.deploy.containers import Container, scratch
from tests.deploy.images import image_named
from tests.processes import wait_until

_PORTS = [7400, 7401, 7402, 9090, 3000]

_PROBE = """
import sys, grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
stub = health_pb2_grpc.HealthStub(grpc.insecure_channel(sys.argv[1]))
answer = stub.Check(health_pb2.HealthCheckRequest(service=sys.argv[2]), timeout=30)
sys.exit(answer.status != answer.SERVING)
"""

# `exec` is served by the kubelet. Everything else goes to the real kubectl.
_KUBECTL = """#!/bin/sh
if [ "$2" = exec ]; then
    entry="{folder}/$4.$6"; shift 7; exec sh "$entry" "$@"
fi
exec {real} --cache-dir={folder} "$@"
"""


class Pod:
    def __init__(self, manifest):
        self.name, self.uid = manifest["metadata"]["name"], manifest["metadata"]["uid"]
        self.spec = manifest["spec"]
        self.waiting = [*self.spec.get("initContainers", []), *self.spec["containers"]]
        self.volumes, self.container, self.running = None, None, None


class Node:
    """One namespace. `pods` and `hosts` go by the label app.kubernetes.io/name."""

    def __init__(self, cluster, namespace, substitutes=None):
        self.cluster, self.lab, self.namespace = cluster, cluster.lab, namespace
        self._api, self._substitutes = f"/api/v1/namespaces/{namespace}", substitutes or {}
        self.pods, self.claims = {}, defaultdict(lambda: self.lab.folder("claim"))
        self.tools = self.lab.folder("tools")
        (self.tools / "kubectl").write_text(
            _KUBECTL.format(folder=self.tools, real=cluster.program)
        )
        (self.tools / "kubectl").chmod(0o755)
        labels = [
            workload["spec"]["template"]["metadata"]["labels"]
            for kinds in ("apps/v1/statefulsets", "apps/v1/deployments", "batch/v1/jobs")
            for workload in self._list(kinds)
        ]
        self._labels = {found["app.kubernetes.io/name"]: found for found in labels}
        self.hosts = {name: self.lab.host() for name in self._labels}
        self.addresses = {name: self.lab.join(host, NETWORK) for name, host in self.hosts.items()}
        self._policies = [p["spec"] for p in self._list("networking.k8s.io/v1/networkpolicies")]
        for name in self.hosts:
            self._enforce_policies(name)
        self.services = self._service_names()

    def run_until(self, condition):
        return wait_until(lambda: self._sync() or condition() or time.sleep(0.3), 900)

    def probe(self, name, kind):
        """As a kubelet does it: to the pod's address, without TLS."""
        settings = self.pods[name].running[f"{kind}Probe"]["grpc"]
        # gRPC opens its sockets from threads of its own, which are not in the lab.
        words = [f"{self.addresses[name]}:{settings['port']}", settings.get("service") or ""]
        process = self.lab.spawn(self.lab.hub, "probe", [sys.executable, "-c", _PROBE, *words])
        return process.wait() == 0

    def _list(self, kinds):
        group, _, kind = kinds.rpartition("/")
        return self.cluster.call(f"/apis/{group}/namespaces/{self.namespace}/{kind}")["items"]

    def _sync(self):
        for manifest in self.cluster.call(f"{self._api}/pods")["items"]:
            name = manifest["metadata"]["labels"]["app.kubernetes.io/name"]
            if name == "grafana":
                continue
            pod = self.pods.get(name)
            if pod is None or pod.uid != manifest["metadata"]["uid"]:
                if pod and pod.container:
                    assert pod.container.stop(pod.spec["terminationGracePeriodSeconds"]) == 0
                pod = self.pods[name] = Pod(manifest)
            pod.volumes = pod.volumes or self._mount(pod)
            if pod.volumes:
                self._advance(name, pod)

    def _advance(self, name, pod):
        if pod.container:
            if pod.container.code is None:
                return
            may_end = pod.waiting or pod.spec["restartPolicy"] != "Always"
            assert pod.container.code == 0 and may_end, pod.container.log
        if not pod.waiting:
            self._report(pod, {"phase": "Succeeded"})
            return
        spec = pod.running = pod.waiting.pop(0)
        assert spec["securityContext"]["readOnlyRootFilesystem"] and "command" not in spec
        security = pod.spec["securityContext"]
        environment = {item["name"]: item["value"] for item in spec.get("env", [])}
        environment["KUBERNETES_SERVICE_HOST"] = self.cluster.address
        environment["KUBERNETES_SERVICE_PORT"] = PORT
        mounts = []
        for mount in spec["volumeMounts"]:
            folder, is_read_only = pod.volumes[mount["name"]]
            mounts.append((folder, mount["mountPath"], is_read_only or mount.get("readOnly")))
        pod.container = Container(
            self.lab,
            self.hosts[name],
            name,
            image_named(spec["image"], self.lab, "prometheus-upstream"),
            [self._substitutes.get(word, word) for word in spec["args"]],
            user=f"{security['runAsUser']}:{security['runAsGroup']}",
            environment=environment,
            mounts=mounts,
            names=self.services,
        )
        entry = f'exec {shlex.join(pod.container.entering)} "$@"'
        (self.tools / f"{pod.name}.{spec['name']}").write_text(entry)
        state = [{"name": spec["name"], "image": spec["image"], "state": {"running": {}}}]
        status = {
            "phase": "Pending" if pod.waiting else "Running",
            "podIP": self.addresses[name],
            "podIPs": [{"ip": self.addresses[name]}],
            "initContainerStatuses": state if pod.waiting else None,
            "containerStatuses": None if pod.waiting else state,
        }
        self._report(pod, status)

    def _report(self, pod, status):
        assert self.cluster.call(f"{self._api}/pods/{pod.name}/status", "PATCH", {"status": status})

    def _mount(self, pod):
        """Each volume's folder and whether it is read-only, or None until all exist."""
        group, volumes = pod.spec["securityContext"]["fsGroup"], {}
        needed = (v["secret"]["secretName"] for v in pod.spec["volumes"] if "secret" in v)
        if not all(self.cluster.call(f"{self._api}/secrets/{name}") for name in needed):
            return None
        for volume in pod.spec["volumes"]:
            if "emptyDir" in volume:
                volumes[volume["name"]] = scratch(self.lab), False
            elif claim := volume.get("persistentVolumeClaim"):
                assert self.cluster.call(f"{self._api}/persistentvolumeclaims/{claim['claimName']}")
                folder = self.claims[claim["claimName"]]
                os.chown(folder, 0, group)
                folder.chmod(0o2775)
                volumes[volume["name"]] = folder, False
            else:
                settings = volume.get("projected") or volume.get("secret") or volume["configMap"]
                files = {}
                for source in settings.get("sources", [volume]):
                    files |= self._files(pod, source)
                volumes[volume["name"]] = self._project(files, settings["defaultMode"], group), True
        return volumes

    def _files(self, pod, source):
        if "secret" in source:
            data = self.cluster.call(f"{self._api}/secrets/{source['secret']['secretName']}")[
                "data"
            ]
            return {name: base64.b64decode(content) for name, content in data.items()}
        if "configMap" in source:
            path = f"{self._api}/configmaps/{source['configMap']['name']}"
            data = wait_until(lambda: self.cluster.call(path), 60)["data"]
            return {name: text.encode() for name, text in data.items()}
        if "serviceAccountToken" in source:
            path = f"{self._api}/serviceaccounts/{pod.spec['serviceAccountName']}/token"
            return {
                "token": self.cluster.call(path, "POST", {"spec": {}})["status"]["token"].encode()
            }
        return {item["path"]: self.namespace.encode() for item in source["downwardAPI"]["items"]}

    def _project(self, files, mode, group):
        """Root's files behind links, which the pod reads only through its group."""
        folder = self.lab.folder("projected")
        (folder / "..data").mkdir()
        for name, content in files.items():
            path = folder / "..data" / name
            path.write_bytes(content)
            os.chown(path, 0, group)
            path.chmod(mode | 0o440)
            (folder / name).symlink_to(f"..data/{name}")
        return folder

    def _service_names(self):
        names = {}
        workloads = [*self._list("apps/v1/statefulsets"), *self._list("apps/v1/deployments")]
        templates = [workload["spec"]["template"] for workload in workloads]
        for service in self.cluster.call(f"{self._api}/services")["items"]:
            selector, (port,) = (
                {"matchLabels": service["spec"]["selector"]},
                service["spec"]["ports"],
            )
            (pod,) = (t for t in templates if _selects(selector, t["metadata"]["labels"]))
            offered = {p["name"]: p["containerPort"] for p in pod["spec"]["containers"][0]["ports"]}
            if service["spec"]["type"] == "ClusterIP":
                assert offered[port["targetPort"]] == port["port"]  # so it needs no translation
                name = pod["metadata"]["labels"]["app.kubernetes.io/name"]
                names[service["metadata"]["name"]] = self.addresses[name]
        return names

    def _enforce_policies(self, name):
        """As routing rules in the pod that dials."""
        commands = [f"route add default via {self.cluster.address}"]
        for port in [*_PORTS, PORT, 8400]:
            for other, address in self.addresses.items():
                allowed = self._allows("egress", name, other, port)
                allowed = allowed and self._allows("ingress", other, name, port)
                action = "lookup main" if allowed else "prohibit"
                commands.append(f"rule add pref 10 to {address} ipproto tcp dport {port} {action}")
            if not self._allows("egress", name, None, port):
                commands.append(f"rule add pref 20 ipproto tcp dport {port} prohibit")
        self.hosts[name].ip(*commands)

    def _allows(self, direction, name, peer, port):
        """`peer` is None for an address outside the namespace."""
        policies = [
            policy
            for policy in self._policies
            if direction.title() in policy["policyTypes"]
            and _selects(policy["podSelector"], self._labels[name])
        ]
        for rule in (rule for policy in policies for rule in policy.get(direction, [])):
            peers = [found["podSelector"] for found in rule.get("to") or rule.get("from") or []]
            named = peer and any(_selects(selector, self._labels[peer]) for selector in peers)
            if (named or not peers) and {"port": port, "protocol": "TCP"} in rule["ports"]:
                return True
        return not policies


def _selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(expression["operator"] == "Exists" for expression in expressions)
    exact = selector.get("matchLabels", {}).items() <= labels.items()
    return exact and all(expression["key"] in labels for expression in expressions)
