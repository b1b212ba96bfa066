import subprocess
import sys

import numpy as np
import pytest

import rerank
from helpers import DEV, INI, LOOPBACK, ROOT, free_port

CONFIG = "--config", ROOT / "configs/example.yaml", "--quiet"
# The second process is killed as it starts to take its first gradient.
DYING = """
import os, sys
from rerank.cli.main import run
from rerank.runtime.processes import Group
if os.environ["RANK"] == "1":
    Group.total = lambda *_: os.kill(os.getpid(), 9)
run(["train", *sys.argv[1:]])
"""


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (False, {"feature": "ngrams:1"}),
        (True, {"method": "pro", "penalty": 10}),
        (True, {"method": "likelihood", "penalty": 1, "held_out": 0.2}),
    ],
)
def test_two_processes_find_the_weights_of_one(stored, options, tmp_path):
    flags = [x for key, value in options.items() for x in (f"--{key.replace('_', '-')}", value)]
    if stored:
        flags += ["--nbest", rerank.store(*DEV, out=tmp_path / "store").folder]
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2
    address = "--master-addr", "127.0.0.1", "--master-port", free_port()
    command = *torchrun, *address, ROOT / "scripts/train.py", *CONFIG, *flags, "--out", tmp_path
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, env=LOOPBACK, timeout=300
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("oracle") == 1
    lists = rerank.annotate(DEV[0], feature="ngrams:1")
    two, one = rerank.Model.load(tmp_path), rerank.train(*DEV, init=INI, **options).model
    ours, theirs = (model.weights.vector(lists) for model in (two, one))
    assert np.linalg.norm(ours - theirs) < 0.01 * np.linalg.norm(theirs)


def test_a_rank_that_dies_ends_the_other_with_one_line(tmp_path):
    shared = LOOPBACK | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = list(map(str, (sys.executable, "-c", DYING, *CONFIG, "--out", tmp_path / "out")))
    first, second = (
        subprocess.Popen(
            command,
            stderr=subprocess.PIPE,
            text=True,
            env=shared | {"RANK": rank, "TMPDIR": str(tmp_path)},
        )
        for rank in "01"
    )
    errors, _ = (process.communicate(timeout=300)[1] for process in (first, second))
    assert (first.returncode, second.returncode) == (1, -9)
    assert "rank 0: another process of the job has stopped" in errors.splitlines()[-1]
    assert "Traceback" not in errors
    assert not (tmp_path / "out").exists()


def test_what_cannot_be_distributed_says_so():
    with pytest.raises(rerank.RerankError, match="the method mira needs all the lists"):
        rerank.train(*DEV, method="mira", distributed=True)
    with pytest.raises(rerank.RerankError, match="started by torchrun"):
        rerank.train(*DEV, distributed=True)
