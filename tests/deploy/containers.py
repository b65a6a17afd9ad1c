"""A container's process: its own network, process ids, user and read-only files."""

import json
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.deploy.images import SYSTEM

_NOT_THE_IMAGES = {"etc", "opt", "tmp", "dev", "proc", Path.home().parts[1]}


class Container:
    """`mounts` holds (source, target, is read-only); `names` holds addresses by host name."""

    def __init__(self, lab, host, name, image, arguments, *, user, environment, mounts, names):
        self.name, self.host = name, host
        uid, _, gid = str(user or image.user).partition(":")
        assert int(uid) != 0, f"{name} would run as root"
        self._ids = ["setpriv", f"--reuid={uid}", f"--regid={gid or 0}", "--clear-groups"]
        self._ids += ["--no-new-privs", "--bounding-set=-all", "--inh-caps=-all", "env", "-i"]
        self._ids += [f"{key}={value}" for key, value in (image.environment | environment).items()]
        sandbox = ["bwrap", "--unshare-pid", "--as-pid-1", "--unshare-ipc", "--cap-add", "ALL"]
        sandbox += ["--proc", "/proc", "--dev", "/dev", *_files(lab, image, mounts, names)]
        reader, writer = os.pipe()
        command = [*sandbox, "--info-fd", str(writer), *self._ids, *image.entrypoint, *arguments]
        self._process = lab.spawn(host, name, command, pass_fds=[writer])
        os.close(writer)
        with os.fdopen(reader) as info:
            self._pid = json.load(info)["child-pid"]
        lab.callback(self._signal, signal.SIGKILL)

    @property
    def code(self):
        return self._process.poll()

    @property
    def log(self):
        return self._process.log.read_text()

    @property
    def entering(self):
        """The words that run a command inside."""
        return ["nsenter", f"--target={self._pid}", "-m", "-n", "-p", "-r", "-w", *self._ids]

    def execute(self, *command):
        return subprocess.run([*self.entering, *command], capture_output=True, text=True)

    def stop(self, grace=30):
        self._signal(signal.SIGTERM)
        return self._process.wait(grace)

    def _signal(self, number):
        if self.code is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, number)


def scratch(lab):
    folder = lab.folder("scratch")
    folder.chmod(0o1777)
    return folder


def _files(lab, image, mounts, names):
    etc = lab.folder("etc")
    known = {"localhost": "127.0.0.1"} | names
    (etc / "hosts").write_text("".join(f"{address} {name}\n" for name, address in known.items()))
    (etc / "resolv.conf").write_text("nameserver 127.0.0.1\n")  # where nothing answers
    system = {Path(path).parts[1] for path in SYSTEM} | _NOT_THE_IMAGES
    own = [(p, f"/{p.name}", True) for p in image.folder.iterdir() if p.name not in system]
    own += [(path, f"/etc/{path.name}", True) for path in etc.iterdir()]
    own += [
        (path, path, True) for path in [*SYSTEM, "/sys", "/etc/ld.so.cache"] if Path(path).exists()
    ]
    words = []
    for source, target, is_read_only in own + sorted(mounts, key=lambda mount: mount[1]):
        for parent in reversed(Path(target).parents[:-1]):
            words += ["--dir", parent]
        words += ["--ro-bind" if is_read_only else "--bind", source, target]
    return [*words, "--remount-ro", "/", "--chdir", image.workdir]
