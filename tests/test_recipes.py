import re
import subprocess
import sys

import pytest

from helpers import ROOT


@pytest.mark.parametrize(
    ("recipe", "folder", "figure", "good"),
    [
        ("speech", "librispeech", r"(?s)test.*model +([\d.]+)", lambda wer: wer < 17),
        ("ranking", "ltr", r"mean of the seeds: ([\d.]+)", lambda ndcg: ndcg > 0.736),
    ],
    ids=["speech", "ranking"],
)
def test_the_quick_recipes_gain(data, tmp_path, recipe, folder, figure, good):
    command = sys.executable, ROOT / f"scripts/recipes/{recipe}.py", data / folder, tmp_path
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert good(float(re.search(figure, printed)[1]))
