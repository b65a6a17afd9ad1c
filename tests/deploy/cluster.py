"""A real Kubernetes control plane, in the lab's hub."""

import json
import os
import secrets
import ssl
import subprocess
from contextlib import suppress
from http.client import HTTPSConnection

from cryptography.hazmat.primitives.asymmetric import rsa

from steelyard.core.keys import save_private_key
from tests.processes import wait_until

NETWORK, PORT = "pods", 6443
_CONTROLLERS = "statefulset,deployment,replicaset,job,serviceaccount,root-ca-cert-publisher"


class Cluster:
    def __init__(self, lab, program):
        self.lab, self.address, self.program = lab, lab.gateway(NETWORK), program("kubectl")
        folder, self._token = lab.folder("cluster"), secrets.token_hex()
        self._authority, self.config = folder / "apiserver.crt", folder / "kubeconfig"
        (folder / "tokens").write_text(f"{self._token},admin,1,system:masters\n")
        save_private_key(folder / "accounts.key", rsa.generate_private_key(65537, 2048))
        lab.spawn(lab.hub, "etcd", [program("etcd"), f"--data-dir={folder / 'etcd'}"])
        settings = {
            "etcd-servers": "http://127.0.0.1:2379",
            "bind-address": self.address,
            "advertise-address": self.address,
            "secure-port": PORT,
            "cert-dir": folder,
            "token-auth-file": folder / "tokens",
            "authorization-mode": "RBAC",
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "10.78.0.0/24",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": folder / "accounts.key",
            "service-account-signing-key-file": folder / "accounts.key",
        }
        self._server = self._serve(program("kube-apiserver"), settings)
        wait_until(self._is_ready)
        self._write_config()
        settings = {"kubeconfig": self.config, "root-ca-file": self._authority, "secure-port": 0}
        settings |= {"leader-elect": "false", "controllers": _CONTROLLERS}
        self._serve(program("kube-controller-manager"), settings)

    def kubectl(self, *words, code=0, **options):
        command = [self.program, f"--cache-dir={self.config.parent}", *map(str, words)]
        with self.lab.hub.inside():
            done = subprocess.run(
                command, env=self.environment, capture_output=True, text=True, **options
            )
        assert done.returncode == code, done.stderr
        return done

    @property
    def environment(self):
        return os.environ | {"KUBECONFIG": str(self.config), "NO_PROXY": "*"}

    def call(self, path, method="GET", body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        trust = ssl.create_default_context(cafile=self._authority)
        with self.lab.hub.inside():
            server = HTTPSConnection(self.address, PORT, context=trust)
            server.request(method, path, body and json.dumps(body), headers)
            answer = server.getresponse()
            text = answer.read()
            server.close()
        return json.loads(text) if answer.status < 300 else None

    def _serve(self, program, settings):
        flags = [f"--{key}={value}" for key, value in settings.items()]
        return self.lab.spawn(self.lab.hub, "kubernetes", [program, *flags])

    def _is_ready(self):
        assert self._server.poll() is None, self._server.log.read_text()[-2000:]
        with suppress(OSError):
            return self.call("/api/v1/namespaces/default/services/kubernetes")

    def _write_config(self):
        server = f"https://{self.address}:{PORT}"
        cluster = {"server": server, "certificate-authority": str(self._authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "lab", "cluster": cluster}],
            "users": [{"name": "lab", "user": {"token": self._token}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "current-context": "lab",
        }
        self.config.write_text(json.dumps(config))
