import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_generated_code_matches_the_proto(tmp_path):
    plugin = Path(sys.executable).with_name("protoc-gen-mypy")
    outputs = [f"--python_out={tmp_path}", f"--plugin={plugin}", f"--mypy_out=quiet:{tmp_path}"]
    sources = [path.relative_to(ROOT) for path in ROOT.glob("proto/**/*.proto")]
    protoc = [sys.executable, "-m", "grpc_tools.protoc", "-Iproto"]
    subprocess.run([*protoc, *outputs, *sources], cwd=ROOT, check=True)
    generated = list(tmp_path.rglob("*_pb2.*"))
    assert len(generated) == 4
    for path in generated:
        assert path.read_text() == (ROOT / path.relative_to(tmp_path)).read_text(), "make proto"


@pytest.mark.parametrize(
    ("packages", "forbidden"),
    [
        (["steelyard.core", "steelyard.core.secure_aggregation"], {"torch", "grpc"}),
        (["steelyard_services.aggregator"], {"torch", "scipy"}),
    ],
)
def test_imports_stay_light(packages, forbidden):
    script = f"""
import importlib, pkgutil, sys
for name in {packages}:
    for module in pkgutil.iter_modules(importlib.import_module(name).__path__, name + "."):
        importlib.import_module(module.name)
print(*sys.modules)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "numpy" in loaded
    assert not forbidden & set(loaded)
