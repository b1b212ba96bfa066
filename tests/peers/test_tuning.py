"""The tuning loops with real Moses, on a few sentences."""

import subprocess
import sys

import pytest

import rerank
from rerank import Model
from rerank.formats.files import read_lines


@pytest.fixture
def small(deen, write, cli, tmp_path):
    for side in ("de", "en"):
        write(f"dev.{side}", "".join(line + "\n" for line in read_lines(deen / f"dev.{side}")[:60]))
    for name in ("moses.ini", "sparse.ini"):
        write(name, (deen / name).read_text().replace("path=system", f"path={deen}/system"))
    cli("mertdir", tmp_path / "bin")
    return tmp_path


def gain(deen, ini):
    """Over the untuned weights, on captions that tuning did not see."""
    lists = rerank.read_lists(deen / "run3.best100.out.gz")
    references = read_lines(deen / "dev.en")[:1000]
    scores = rerank.evaluate(
        lists.select(lists.ids[:1000]), [references], deen / "moses.ini", Model.load(ini)
    )
    return scores["model"].score - scores[str(deen / "moses.ini")].score


@pytest.mark.parametrize(
    "options", [{"sample": 30}, {"online": True, "method": "adagrad", "batch": 10}]
)
def test_tune(moses, deen, small, options):
    result = rerank.tune(
        moses / "bin/moses",
        small / "dev.de",
        small / "dev.en",
        init=deen / "moses.ini",
        out=small / "out",
        **options,
    )
    assert gain(deen, result.path) > 3


@pytest.mark.parametrize(
    ("ini", "flags"),
    [
        ("moses.ini", ["--return-best-dev"]),
        ("moses.ini", ["--pairwise-ranked"]),
        ("sparse.ini", ["--batch-mira"]),
    ],
)
def test_mert_moses_runs_and_continues(moses, deen, small, ini, flags):
    files = small / "dev.de", small / "dev.en", moses / "bin/moses", small / ini
    command = (
        "perl",
        moses / "scripts/training/mert-moses.pl",
        *files,
        "--mertdir",
        small / "bin",
        "--no-filter-phrase-table",
        *flags,
    )
    subprocess.run([*command, "--maximum-iterations", "1"], cwd=small, check=True)
    # At its limit the script counts one round too many. An interruption would have left this.
    (small / "mert-work/finished_step.txt").write_text("1\n")
    # On so few sentences, PRO is still swinging between long and short output in round 3.
    subprocess.run([*command, "--maximum-iterations", "5", "--continue"], cwd=small, check=True)
    assert (small / "mert-work/run2.best100.out.gz").exists()
    if "--return-best-dev" in flags:
        runs = sorted((small / "mert-work").glob("run?.best100.out.gz"))
        best = max(runs, key=lambda run: rerank.evaluate(run, small / "dev.en")["first-best"].score)
        wanted = Model.load(best.with_name(best.name[:4] + ".dense"))
        assert Model.load(small / "mert-work/moses.ini").weights.dense == wanted.weights.dense
    else:
        assert gain(deen, small / "mert-work/moses.ini") > 3
    assert ini == "moses.ini" or Model.load(small / "mert-work/moses.ini").weights.sparse


def test_nbest_rescore(moses, data, small):
    lists = small / "lists"
    lists.write_text(
        "".join(line + "\n" for line in read_lines(data / "moses-regression/nbest.1.gz"))
    )
    reference = data / "moses-regression/reference"
    flags = (
        "--nbest",
        lists,
        "--ref",
        reference,
        "--working-dir",
        small / "work",
        "--bin-dir",
        small / "bin",
    )
    subprocess.run([sys.executable, moses / "scripts/nbest-rescore/train.py", *flags], check=True)
    scores = rerank.evaluate(lists, reference, Model.load(small / "work/rescore.ini"))
    assert scores["model"].score > scores["first-best"].score
