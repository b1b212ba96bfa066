"""No command loses a user's file."""

import gzip
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rerank
import toy_decoder
from rerank.cli.main import main
from rerank.formats.outputs import claimed

SAVED = Path(__file__).parent.parent / "released/0.2.0"
TOY = f"{sys.executable} -S {toy_decoder.__file__} -f {{weights}}"
INI = "[weight]\nA= 1\nB= 1 1\n"
# Each command's arguments, in which @ marks an input, and whether its output is a folder
COMMANDS = {
    "train": ("--nbest @lists --ref @ref --init @weights --penalty 1 --overwrite", True),
    "store": ("--nbest @lists --ref @ref --overwrite", True),
    "tune": ("--source @tuning/source --ref @tuning/ref --init @tuning/weights --overwrite", True),
    "apply": ("--model @weights --nbest @lists --source @source", False),
    "annotate": ("--nbest @lists --feature ratio --source @source", False),
    "export": ("--model @weights", False),
    "export ": ("--model models/labels --template @moses.ini --format moses-domains", True),
    "report": ("--model @weights --nbest @lists --ref @ref --samples 0", False),
    "route": ("--model models/labels --source @source", False),
    "route ": ("--model models/labels --source @source --output split", True),
}
TEMPTING = [
    *("model.json", "config.yaml", "history.jsonl", "weights", "moses.ini", "rounds/1/round.json"),
    *("store.json", "shard-00000", "shard-notes", "reference-0/text.npy", "reference-1.txt"),
    *("news.in", "news.ini", "default.ini", "order"),
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(SAVED, tmp_path / "work"))
    Path("weights").write_text("A= 1\nB= 1 1\n")
    Path("moses.ini").write_text(INI)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def run(command, arguments, out):
    extra = ["--command", TOY, "--rounds", "1", "--no-check-references"] * (command == "tune")
    return main([command.strip(), *arguments, *extra, "--out", str(out), "--quiet"])


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("command", COMMANDS)
def test_no_input_and_no_other_file_changes(command, seed):
    generator = random.Random(f"{command}{seed}")
    words, is_folder = COMMANDS[command][0].split(), COMMANDS[command][1]
    place = generator.choice([n for n, word in enumerate(words) if word[0] == "@"])
    arguments, out = [word.lstrip("@") for word in words], Path("out")
    if is_folder:
        if seed % 2:
            assert run(command, arguments, out) == 0
        free = [name for name in TEMPTING if not (out / name.partition("/")[0]).exists()]
        ours = set(out.rglob("*"))
        moved, *others = (out / name for name in generator.sample(free, 1 + seed // 2))
        for path in (moved, *others):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text("{}")
        arguments[place] = str(shutil.copy(arguments[place], moved))
    else:
        ours, given = set(), Path(arguments[place])
        if seed % 3:
            (os.link, os.symlink)[seed % 3 - 1](given, out)
        else:
            out = Path("models/..", given)
    before = {path: data for path, data in contents().items() if path not in ours}
    failed = run(command, arguments, out)
    assert contents().items() >= before.items()
    assert failed or is_folder


@pytest.mark.parametrize(
    "arguments",
    [
        "apply --model models/linear --nbest lists --out models/linear/model.json",
        "train --nbest lists --ref ref --init models/linear --out models/linear --overwrite",
        "store --nbest stores/bleu --ref ref --out stores/bleu --overwrite",
        "export --model moses.ini --out moses.ini",
        "export --model models/linear --template sparse.ini --weight-file sparse.ini",
        "export --model filed.ini --out sparse",
        "apply --config apply.yaml --out apply.yaml",
    ],
)
def test_indirect_inputs_are_safe_too(cli, arguments):
    features = "[feature]\nF name=A num-features=1\nF name=B num-features=2\nF name=s\n"
    Path("sparse.ini").write_text(features + INI)
    Path("filed.ini").write_text(INI + "[weight-file]\nsparse\n")
    Path("sparse").write_text("s_bad 1\n")
    Path("apply.yaml").write_text("model: weights\nnbest: lists\n")
    before = contents()
    cli(*arguments.split(), fails=True)
    assert contents() == before


def test_outputs_are_what_their_names_say(cli):
    apply = "apply", "--model", "weights", "--nbest", "lists", "--out"
    printed = cli(*apply, "-")
    cli(*apply, "best.gz")
    assert gzip.decompress(Path("best.gz").read_bytes()).decode() == printed != ""
    Path("log").write_text("earlier\n")
    with Path("log").open("a") as log:
        subprocess.run([sys.executable, "-m", "rerank", *apply, "/dev/stdout"], stdout=log)
    assert Path("log").read_text() == "earlier\n" + printed
    assert not Path("-").exists()


@pytest.mark.parametrize("failing", range(6))
def test_a_run_changes_as_a_whole(monkeypatch, failing):
    result, before = rerank.train("lists", "ref", method="mira", penalty=1), contents()
    moves, move = [], Path.replace

    def flaky(path, target):
        moves.append(target)
        if len(moves) == failing + 4:  # After the three drafts are written
            raise OSError(28, "No space left on device")
        return move(path, target)

    monkeypatch.setattr(Path, "replace", flaky)
    with pytest.raises(rerank.RerankError, match="No space left"):
        result.save("models/linear", overwrite=True)
    assert contents() == before


def test_a_folder_is_checked_first_and_has_one_writer(cli):
    train = "train", "--nbest", "absent", "--ref", "ref", "--out"
    assert "cannot write" in cli(*train, "lists/model", fails=True)
    with claimed("busy"):
        command = sys.executable, "-m", "rerank", *train, "busy"
        assert "another run" in subprocess.run(command, capture_output=True, text=True).stderr
    assert not Path("busy").exists()


def test_overridden_weights_leave_a_template(cli):
    Path("twice.ini").write_text("[weight]\nA= 0\nB= 0 0\n" + INI)
    assert cli("export", "--model", "weights", "--template", "twice.ini").count("A=") == 1
