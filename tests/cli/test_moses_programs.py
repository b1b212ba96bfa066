import re
import subprocess

import pytest

import rerank
from helpers import DEV, INI
from rerank.formats.files import read_lines

SCORER = "--sctype", "BLEU", "--scconfig", "case:true"
FILES = "--ffile", "features", "--scfile", "scores"


@pytest.fixture
def run(cli, tmp_path):
    cli("mertdir", tmp_path / "my bin")

    def run(program, *arguments, code=0):
        command = [tmp_path / "my bin" / program, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == code, done.stderr
        return done

    run("extractor", *SCORER, *FILES, "-r", DEV[1], "-n", DEV[0])
    return run


def start():
    dense = rerank.Model.load(INI).weights.dense
    return [(label, value) for label in rerank.read_lists(DEV[0]).layout for value in dense[label]]


def bleu_of(vector):
    return rerank.evaluate(*DEV, {"": [float(value) for value in vector]})["model"].score


def test_mert(run, write, tmp_path):
    write("init", f"{' '.join(str(value) for _, value in start())}\n{'0 ' * 16}\n{'1 ' * 16}\n")
    log = run(
        "mert", "-d", "16", *SCORER, *FILES, "--ifile", "init", "-n", "2", "--threads", "2"
    ).stderr
    vector, score = re.search(r"Best point:\s*([\s\d.\-]+?)\s*=> ([\d.]+)", log).groups()
    assert bleu_of(vector.split()) == pytest.approx(100 * float(score), abs=1e-3)
    assert float(score) > 0.19
    assert (tmp_path / "weights.txt").read_text().split() == vector.split()


def test_kbmira_and_pro(run, write, tmp_path):
    write("dense", "".join(f"{label}= {value}\n" for label, value in start()))
    write("sparse", "WT_unseen 0.5\n")
    log = run(
        "kbmira",
        "-J",
        "20",
        "--dense-init",
        "dense",
        "--sparse-init",
        "sparse",
        *FILES,
        "-o",
        "out",
    ).stderr
    *dense, sparse = (line.split() for line in read_lines(tmp_path / "out"))
    assert ([name for name, _ in dense], sparse) == (
        [f"F{i}" for i in range(16)],
        ["WT_unseen", "0.5"],
    )
    assert f"Best BLEU = {bleu_of(value for _, value in dense) / 100:.6f}" in log

    run("pro", *FILES, "-o", "pairs")
    printed = run("megam_i686.opt", "-fvals", "-maxi", "30", "-nobias", "binary", "pairs").stdout
    assert bleu_of(printed.split()[1::2]) > 18


def test_evaluator(run):
    printed = run("evaluator", "--reference", DEV[1], *SCORER, "--nbest", DEV[0]).stdout
    assert 100 * float(printed) == pytest.approx(
        rerank.evaluate(*DEV)["first-best"].score, abs=1e-3
    )


@pytest.mark.parametrize(
    ("program", "flags", "named"),
    [
        ("kbmira", ["--model-bg"], "--model-bg"),
        ("kbmira", ["--type", "hypergraph"], "--type"),
        ("mert", ["--sparse-weights", "x"], "--sparse-weights"),
        ("extractor", ["--scconfig", "reflen:shortest"], "reflen:shortest"),
        ("extractor", ["--sctype=METEOR"], "METEOR"),
    ],
)
def test_flags_are_refused_by_name(run, program, flags, named):
    assert named in run(program, *FILES, *flags, code=1).stderr


def test_real_programs_are_not_replaced(cli, write):
    real = write("bin/mert", "\x7fELF")
    assert "another program" in cli("mertdir", real.parent, fails=True)
    assert [path.name for path in real.parent.iterdir()] == ["mert"]


def test_mert_reports_the_dense_weights_that_it_writes(run, write, tmp_path):
    lines = [
        line.replace(" ||| -", f" w_{number % 500}= 1 ||| -")
        for number, line in enumerate(read_lines(DEV[0]))
    ]
    run("extractor", *SCORER, *FILES, "-r", DEV[1], "-n", write("sparse", "\n".join(lines)))
    write("init", " ".join(str(value) for _, value in start()))
    claimed = run("mert", *FILES, "--ifile", "init", "-n", "1").stderr.split("=>")[1]
    written = (tmp_path / "weights.txt").read_text().split()
    assert bleu_of(written) == pytest.approx(100 * float(claimed), abs=1e-3)


def test_scorers_are_moses_or_refused(run, write):
    files = "-R", write("reference", "the cat\n"), "-C", write("output", "The cat\n")
    for case, score in (("true", 0.5), ("false", 1)):
        scorer = "--sctype", "TER", "--scconfig", f"case:{case}"
        assert float(run("evaluator", *scorer, *files).stdout) == score
    assert "CHRF" in run("evaluator", "--sctype", "CHRF", *files, code=1).stderr
