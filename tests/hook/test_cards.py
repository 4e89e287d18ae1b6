"""The hook names the cards in use, over a small library that stands in for CUDA's driver."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

import bofl
from bofl import protocol
from bofl.hook import round as hook_round
from rigs import needs, python

FIRST, SECOND = "03" * 16, "01" * 16
STEPS = """
import ctypes, json, os, sys
from types import SimpleNamespace as Names
from bofl.hook.cards import cards_in_use

def torch(reserved, ranks=0):
    cuda = Names(is_initialized=lambda: True, memory_reserved=reserved.__getitem__)
    distributed = Names(is_available=lambda: True, is_initialized=lambda: ranks > 0, get_world_size=lambda: ranks)
    sys.modules["torch"] = Names(cuda=cuda, distributed=distributed)
    return cards_in_use()

seen = {"not loaded": [cards_in_use(), "libcuda" in open("/proc/self/maps").read()]}
cuda = ctypes.CDLL("libcuda.so.1")
seen["not started"] = [cards_in_use(), ctypes.c_int.in_dll(cuda, "started").value]
cuda.cuInit(0)
for active in "0123":
    os.environ["ACTIVE"] = active
    seen[active] = cards_in_use()
seen.update({"stray context": torch([0, 9]), "ranks": torch([0, 9], ranks=2), "broken torch": torch({})})
print(json.dumps(seen))
"""


@needs(shutil.which("cc"), "a C compiler")
def test_cards_are_named_by_the_uuids_that_cuda_gives_and_cuda_is_neither_loaded_nor_started(tmp_path):
    source = Path(__file__).with_name("cuda.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", tmp_path / "libcuda.so.1", source], check=True)
    assert json.loads(python("-c", STEPS, env={"LD_LIBRARY_PATH": str(tmp_path), "ACTIVE": "3"})) == {
        "not loaded": [[], False],
        "not started": [[], 0],
        **{"0": [], "1": [FIRST], "2": [SECOND], "3": [FIRST, SECOND]},
        "stray context": [SECOND],
        "ranks": [FIRST, SECOND],
        "broken torch": [],
    }


def test_cards_are_named_at_the_start_and_after_the_first_step_unless_the_user_names_them(agent, monkeypatch):
    told, tell, in_use = [], protocol.Connection.tell, iter([[], [FIRST]])
    monkeypatch.setattr(
        protocol.Connection, "tell", lambda self, kind, **f: told.append(f.get("cards")) or tell(self, kind, **f)
    )
    monkeypatch.setattr(hook_round, "cards_in_use", lambda: next(in_use))
    for named in ("", "GPU-af7b61d8, MIG-a65afc88"):
        monkeypatch.setenv("BOFL_CARDS", named)
        assert len(list(loader := bofl.paced(range(3), deadline=600))) == loader.report.batches
        assert loader.report.paced
    assert [cards for cards in told if cards is not None] == [[], [FIRST], *[["GPU-af7b61d8", "MIG-a65afc88"]] * 2]


@pytest.mark.parametrize("named", ["0", "GPU-af7b61d8,", "GPU-" + "a" * 5000])
def test_an_index_is_refused_as_a_cards_name_before_training_begins(monkeypatch, named):
    monkeypatch.setenv("BOFL_CARDS", named)
    with pytest.raises(ValueError, match=r"BOFL_CARDS is not valid.*nvidia-smi -L"):
        bofl.Round(1).start()
