"""A small decoder whose output depends on its weights. It takes Moses's flags, or a weights file.

Each source word has six translations, and the first is right. `Good` hints at that, `Bad` at the
opposite, and `Noise` at nothing. For words that start with z,
`Noise` has the hint instead of `Good`.
`--fault KIND` makes it misbehave; `--log FILE` notes each start and its process id.
"""

import argparse
import heapq
import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

DENSE = "Good", "Bad", "Noise"


def options_of(word, sparse):
    generator = random.Random(word)
    for number in range(6):
        right = 2 * (number == 0)
        means = (0, -right, right) if word.startswith("z") else (right, -right, 0)
        values = [round(generator.gauss(mean, 1), 3) for mean in means]
        yield f"{word}{number}", values, [f"WT_{number}"] * sparse


def decode(sentence, weights, size, sparse=False):
    beam = [(0.0, [], [0.0] * len(DENSE), [])]
    for word in sentence.split():
        scored = [
            (
                sum(weights.get(n, 0) * x for n, x in zip(DENSE, values, strict=True))
                + sum(weights.get(n, 0) for n in names),
                text,
                values,
                names,
            )
            for text, values, names in options_of(word, sparse)
        ]
        extended = (
            (
                total + score,
                [*words, text],
                [a + b for a, b in zip(sums, values, strict=True)],
                fired + names,
            )
            for total, words, sums, fired in beam
            for score, text, values, names in scored
        )
        beam = heapq.nlargest(size, extended)
    return beam


def nbest_lines(number, beam):
    for total, words, sums, fired in beam:
        features = [
            *zip(DENSE, sums, strict=True),
            *((name, fired.count(name)) for name in sorted(set(fired))),
        ]
        printed = " ".join(f"{name}= {value:g}" for name, value in features)
        yield f"{number} ||| {' '.join(words)} ||| {printed} ||| {total:g}\n"


def weights_in(text):
    return {name: float(value) for name, value in re.findall(r"(\w+)=? (-?[\d.]+)", text)}


def main():
    parser = argparse.ArgumentParser()
    for flag in ("-threads", "-xml-input", "--fault", "--log"):
        parser.add_argument(flag)
    parser.add_argument("-f", "-config")
    parser.add_argument("-input-file", type=open, default=sys.stdin)
    parser.add_argument("-weight-overwrite", default="")
    parser.add_argument("-n-best-list", nargs="+", default=["/dev/stdout", "20"])
    parser.add_argument("-show-weights", action="store_true")
    flags = parser.parse_args()
    config = Path(flags.f).read_text()
    weights = weights_in(config) | weights_in(flags.weight_overwrite)
    if "[weight-file]" in config:
        weights |= weights_in(Path(config.split("[weight-file]")[1].strip()).read_text())
    if flags.show_weights:
        return print(*(f"{name}= {weights[name]}" for name in DENSE), "Hidden UNTUNEABLE", sep="\n")

    children = [subprocess.Popen(["sleep", "60"]).pid] if flags.fault in ("crash", "hang") else []
    if flags.log:
        with Path(flags.log).open("a") as log:
            print(os.getpid(), *children, file=log)
    print("loading models", file=sys.stderr, flush=True)
    starts = len(Path(flags.log).read_text().splitlines()) if flags.log else 0
    if flags.fault == "crash":
        sys.exit("the phrase table is missing")
    if flags.fault == "hang" or (flags.fault == "hang-third" and starts == 3):
        time.sleep(60)

    path, size = flags.n_best_list[:2]
    with Path(path).open("w") as lists:
        for number, line in enumerate(flags.input_file):
            if flags.xml_input and (tag := re.match('<weight-overwrite weights="(.*?)"/>', line)):
                weights, line = weights | weights_in(tag[1]), line[tag.end() :]
            if flags.fault == "short" and number == 3:
                break
            beam = decode(line, weights, int(size), "name=WT" in config)
            if path != "/dev/stdout":
                print(*beam[0][1], flush=True)
            lists.writelines(nbest_lines(number, beam))
            lists.flush()
    return None


if __name__ == "__main__":
    main()
