"""Running what `docker compose config` resolves, as a Docker engine would."""

import json
import os
import subprocess
from graphlib import TopologicalSorter

from tests.deploy.containers import Container, scratch
from tests.deploy.images import build, image_named
from tests.processes import wait_until

_HONOURED = {
    *("build", "image", "command", "entrypoint", "environment", "user", "read_only", "tmpfs"),
    *("volumes", "networks", "network_mode", "ports", "depends_on", "healthcheck"),
    *("cap_drop", "security_opt", "stop_grace_period"),
}
_IGNORED = {"init", "logging", "restart", "labels"}


def resolve(compose, folder, **variables):
    command = [compose, "--project-directory", folder, "config", "--format=json"]
    environment = {"PATH": os.environ["PATH"], **variables}
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout.replace("$$", "$"))  # it prints a file that it could read again


class Engine:
    def __init__(self, lab, project):
        self.lab, self.services = lab, project["services"]
        self.hosts = {name: lab.host() for name in self.services}
        self.containers, self.volumes = {}, {}
        for name, service in self.services.items():
            assert set(service) <= _HONOURED | _IGNORED and service["read_only"], name
            for key in service.get("networks", {}):
                network = project["networks"][key]
                address = lab.join(self.hosts[name], network["name"])
                if not network.get("internal"):
                    self.hosts[name].ip(f"route add default via {lab.gateway(network['name'])}")
                    for port in service.get("ports", []):
                        outside = port["host_ip"], int(port["published"])
                        lab.publish(outside, (address, port["target"]))
        self._networks = {key: network["name"] for key, network in project["networks"].items()}

    def up(self, *chosen):
        for name in self._order():
            service = self.services[name]
            if name == "grafana" or (chosen and name not in chosen):
                continue
            for other, need in service.get("depends_on", {}).items():
                if need["condition"] == "service_completed_successfully":
                    job = self.containers[other]
                    wait_until(lambda job=job: job.code is not None)
                    assert job.code == 0, job.log
            self.containers[name] = self._start(name, service)

    def stop(self):
        running = (name for name in reversed(self._order()) if name in self.containers)
        return {name: self.containers.pop(name).stop() for name in running}

    def assert_running(self):
        for name, container in self.containers.items():
            assert container.code is None or name == "provision", container.log
        return True

    def is_healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        return kind == "CMD" and self.containers[name].execute(*command).returncode == 0

    def names_known_to(self, name):
        names = {}
        for other, service in self.services.items():
            for key, settings in service.get("networks", {}).items():
                if key in self.services[name].get("networks", {}):
                    address = self.hosts[other].addresses[self._networks[key]]
                    names |= dict.fromkeys([other, *(settings or {}).get("aliases", [])], address)
        return names

    def _order(self):
        needs = {name: service.get("depends_on", {}) for name, service in self.services.items()}
        return list(TopologicalSorter(needs).static_order())

    def _start(self, name, service):
        if "build" in service:
            image = build(service["build"]["target"], service["build"]["args"])
        else:
            image = image_named(service["image"], self.lab, "prometheus")
        mounts = [(scratch(self.lab), path, False) for path in service["tmpfs"]]
        for mount in service["volumes"]:
            source = mount["source"] if mount["type"] == "bind" else self._volume(mount, image)
            mounts.append((source, mount["target"], mount.get("read_only", False)))
        return Container(
            self.lab,
            self.hosts[name],
            name,
            image,
            service["command"],
            user=service.get("user"),
            environment=service.get("environment", {}),
            mounts=mounts,
            names=self.names_known_to(name),
        )

    def _volume(self, mount, image):
        """A new volume belongs to root, unless the image has a folder where it is mounted."""
        if mount["source"] not in self.volumes:
            folder = self.volumes[mount["source"]] = self.lab.folder("volume")
            if (seed := image.folder / mount["target"][1:]).exists():
                subprocess.run(["cp", "-aT", seed, folder], check=True)
        return self.volumes[mount["source"]]
