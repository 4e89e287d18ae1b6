"""Cards through NVIDIA's own bindings, over a small library that stands in for NVML."""

import json
import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

from bofl_sysfs import RealFiles, cards, nvml
from rigs import needs, put, python

PRELUDE = """
import json, sys
from bofl_sysfs import BoardError, RealFiles, cards, nvml
nvml.DRIVER = cards.DRIVER = sys.argv[1]
found = cards.find_cards(files := RealFiles())
knobs = {knob.name: knob for knob in cards.knobs(files, found)}
def tell(value): print(json.dumps(value))
def failure(call, *arguments):
    try: call(*arguments)
    except BoardError as error: return str(error)
"""
needs_compiler = needs(shutil.which("cc"), "a C compiler")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("nvml"), Path(__file__).with_name("library.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return folder


@pytest.fixture
def run(library, tmp_path):
    """Runs code beside the library, and gives what it tells."""
    put(tmp_path, "/driver/gpus/0000:17:00.0", information="Model: GeForce GTX 1080")

    def run(code, fault="", driver="driver"):
        env = {"LD_LIBRARY_PATH": str(library), "NVML_LOG": str(tmp_path / "log"), "NVML_FAULT": fault}
        return json.loads(python("-c", PRELUDE + textwrap.dedent(code), tmp_path / driver, env=env))

    return run


@needs_compiler
def test_every_figure_of_a_card_is_read_in_its_own_unit_and_a_lost_card_hides_no_other(run):
    seen = run("""
        pascal, ampere = found
        tell({
            "cards": [(card.folder, card.title, card.slowdown(), card.busy_percent()) for card in found],
            "levels": {name: knobs[name].levels for name in ("gpu1", "mem1")},
            "current": [knobs[name].current() for name in ("gpu1", "mem1")],
            "meters": [pascal.meter.watts(), ampere.meter.joules()],
            "users": [card.computes_for(pid) for card in found for pid in (4243, 1)],
            "pascal": failure(lambda: knobs["gpu0"].levels),
        })""")
    assert seen == {
        "cards": [
            ["/nvml/0000:17:00.0", "GeForce GTX 1080", "the GeForce GTX 1080 is too hot", 97],
            ["/nvml/0000:b3:00.0", "NVIDIA A30", None, 97],  # its power limit and soft thermal control are routine
        ],
        "levels": {"gpu1": [600e6, 900e6, 1440e6], "mem1": [5001e6, 9501e6]},
        "current": [900e6, 5001e6],
        "meters": [150.0, 5e9],
        "users": [False, False, True, False],
        "pascal": "cards older than Volta take no lock, so this one is only measured",
    }


@needs_compiler
def test_a_card_is_named_by_its_uuid_the_start_of_it_or_an_instances_and_never_by_an_index(run):
    names = {
        "GPU-af7b61d8-21af-baea-6a19-42a1f9f7c3cb": ["NVIDIA A30"],
        "GPU-af7b9d": ["GeForce GTX 1080"],
        "MIG-a65afc88-50b5-5ccf-b0a8-f93b3247ae9e": ["NVIDIA A30"],
        "a65afc8850b55ccfb0a8f93b3247ae9e": ["NVIDIA A30"],  # as CUDA gives it
        "MIG-GPU-af7b61d8-21af-baea-6a19-42a1f9f7c3cb/3/0": ["NVIDIA A30"],
        **{name: [] for name in ("GPU-af7b", "GPU-", "0", "1")},
    }
    assert run(f"tell({{one: [card.title for card in cards.named(found, [one])] for one in {list(names)}}})") == names


@needs_compiler
def test_the_top_level_releases_a_lock_and_never_takes_one(run, tmp_path):
    run("""
        for lock in (knobs[name].controls[0] for name in ("gpu1", "mem1")):
            for level in (-1, 0, -1, -1):
                lock.pin(lock.levels[level])
        tell(None)""")
    calls = ["b3 gpu 600 600", "b3 reset-gpu 0 0", "b3 mem 5001 5001", "b3 reset-mem 0 0"]
    assert (tmp_path / "log").read_text().splitlines() == calls


@needs_compiler
@pytest.mark.parametrize(
    ("fault", "code", "words"),
    [
        ("denied", "failure(knobs['gpu1'].controls[0].pin, 600 * 10**6)", "Insufficient Permissions.*CAP_SYS_ADMIN"),
        ("hidden", "knobs['gpu'].why_missing", "finds 0 cards where the driver lists 1.*char-nvidia and char-nvidia-f"),
        ("mismatch", "knobs['gpu'].why_missing", "does not start.*version mismatch.*nvidia-smi"),
    ],
)
def test_a_card_that_cannot_be_reached_is_explained(run, fault, code, words):
    assert re.search(words, run(f"tell({code})", fault))


@needs_compiler
def test_nvml_is_not_loaded_on_a_machine_without_nvidias_driver(run):
    assert run("tell([len(found), len(knobs), 'pynvml' in sys.modules])", driver="none") == [0, 0, False]


@needs_compiler
def test_nvml_is_not_loaded_on_a_jetson_or_for_a_copy_of_another_devices_files(library, tmp_path):
    code = """
        import pathlib, sys
        from bofl_sysfs import RealFiles, nvml
        nvml.DRIVER = sys.argv[1]
        copy = RealFiles(pathlib.Path(sys.argv[1])).names("/nvml")
        nvml.JETSON = sys.argv[1]
        print(copy, RealFiles().names("/nvml"), "pynvml" in sys.modules)"""
    assert python("-c", textwrap.dedent(code), tmp_path, env={"LD_LIBRARY_PATH": str(library)}) == "[] [] False\n"


@pytest.mark.skipif(not os.path.isdir(nvml.DRIVER) or os.path.exists(nvml.JETSON), reason="it needs an NVIDIA card")
def test_a_real_card_gives_its_power_and_its_uuid():
    """It only reads."""
    found = cards.find_cards(files := RealFiles())
    assert found, cards.knobs(files, found)[0].why_missing
    for card in found:
        assert cards.named(found, files.read(f"{card.folder}/uuids").split()[:1]) == [card]
        assert card.meter is None or 1 < card.meter.watts() < 2000
