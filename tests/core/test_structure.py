"""The layers import downwards only, and importing the package does nothing."""

import ast
import graphlib
import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import asyncrt

PACKAGE = Path(asyncrt.__file__).parent
# Lowest first. Every other module at the top of the package is a public object.
LAYERS = [
    "_native",
    "_binding",
    "_errors",
    "_tracebacks",
    "_ranges",
    "_dlpack_codes",
    "_options",
    "_interrupts",
    "_compiler",
    "_backends",
    "_functions",
    "_engine",
    "_messages",
    "_scheduler",
    "_loop",
    "_resources",
    "_operations",
    "_services",
]


def layer(module):
    part = [*module.split("."), ""][1]
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def imports():
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                name = "." * node.level + (node.module or "")
                base = importlib.util.resolve_name(name, module.rpartition(".")[0])
                yield from ((module, f"{base}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)


def test_layers_import_downwards_only():
    own = [(module, name) for module, name in imports() if name.startswith("asyncrt.")]
    assert len(own) > 100
    assert [(module, name) for module, name in own if layer(name) > layer(module)] == []
    assert [module for module, name in own if "._native" in name] == []


def test_no_modules_import_each_other_in_a_circle():
    """Within a folder too, and in functions and under `TYPE_CHECKING`."""

    def module_of(name):
        while not (path := PACKAGE.parent / name.replace(".", "/")).with_suffix(".py").exists():
            name = f"{name}.__init__" if path.is_dir() else name.rpartition(".")[0]
        return name

    graph = {}
    for module, name in imports():
        if name.startswith("asyncrt."):
            graph.setdefault(module, set()).add(module_of(name))
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("asyncrt._scheduler.work") < order.index("asyncrt._scheduler.scheduler")


def test_the_scheduler_knows_no_event_loop_and_no_back_end():
    used = {name for module, name in imports() if module.startswith("asyncrt._scheduler.")}
    assert "asyncrt._engine.control.Control" in used
    assert not [name for name in used if name.startswith(("trio", "asyncio", "asyncrt._backends"))]


def test_only_the_engine_calls_the_client():
    callers = [path for path in PACKAGE.rglob("*.py") if "lib.asyncrt_client" in path.read_text()]
    assert callers == [PACKAGE / "_engine/control.py"]


def test_importing_starts_no_thread_and_loads_no_driver():
    program = """
import sys, threading, asyncrt
asyncrt.open_device()
assert not {"numpy", "trio"} & {*sys.modules}  # they would stall the loop that opens a device
asyncrt.Device
assert threading.active_count() == 1
maps = open("/proc/self/maps").read()
assert not [name for name in ("libcuda", "libnvrtc", "libhsa-") if name in maps]
"""
    environment = {"PYTHONPATH": ":".join(sys.path)}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == 0


def test_an_unbuilt_checkout_says_how_to_build_it(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / "asyncrt", ignore=shutil.ignore_patterns("*.so"))
    command = [sys.executable, "-c", "import asyncrt; asyncrt.open_device"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "pip install -e ." in done.stderr


def test_public_classes_say_that_they_are_asyncrts():
    classes = [each for name in asyncrt.__all__ if isinstance(each := getattr(asyncrt, name), type)]
    assert {each.__module__ for each in classes} == {"asyncrt"}
