"""The benchmark's page keeps what was measured, whatever else fails."""

import pytest

from helpers import ROOT

SECTION = '''
import os
from benchmarks.harness import table
TITLE = "{name}"
def run(bench):
    with (bench.kept / "calls").open("a") as calls:
        print("{name}", file=calls)
    yield """
        The method of {name}.
    """
    {ending}
'''
TABLE = 'yield table(("Job", "Seconds"), [("a|b", {})])'


@pytest.fixture
def run_part(tmp_path, monkeypatch):
    """Runs a part of made-up sections, and returns the page, the failures and those that ran."""
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/__init__.py").write_text(
        f"__path__.append({str(ROOT / 'scripts/benchmarks')!r})"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    from benchmarks import harness, runner

    def run(part, endings, size=1, **options):
        for name, ending in endings.items():
            source = SECTION.format(name=name, ending=ending)
            (tmp_path / f"benchmarks/{name}.py").write_text(source)
        (calls := tmp_path / "calls").write_text("")
        bench = harness.Bench(tmp_path, tmp_path, tmp_path, 1, "cpu", size, kept=tmp_path)
        failed = runner.run_part(part, list(endings), bench, tmp_path / "page.md", **options)
        return (tmp_path / "page.md").read_text(), failed, calls.read_text().split()

    return run


def test_a_crash_loses_nothing_else_and_the_next_run_resumes(run_part):
    page, failed, _ = run_part("main", {"early": "os._exit(9)", "late": TABLE.format(1.5)})
    assert failed == ["early"]
    assert "### late\n\nThe method of late.\n\n|Job|Seconds|\n|---|---|\n|a\\|b|1.5|\n" in page
    assert "failed or were skipped: early." in page
    assert "The method of early" not in page

    page, failed, ran = run_part("main", {"early": TABLE.format(2.5), "late": TABLE.format(3.5)})
    assert (failed, ran) == ([], ["early"])
    assert page.index("|2.5|") < page.index("|1.5|")
    assert "skipped" not in page
    assert page.count("Measured on") == 1


def test_a_part_or_a_section_rewrites_only_itself(run_part):
    run_part("main", {"early": TABLE.format(1.5)})
    first, _, _ = run_part("pretrained", {"late": TABLE.format(2.5)})
    assert "|1.5|" in first
    assert "CUDA is unmeasured" in first

    page, _, _ = run_part("main", {"early": TABLE.format(3.5)}, only=["early"])
    assert page == first.replace("|1.5|", "|3.5|")

    unfinished = {"early": TABLE.format(4.5), "new": "pass"}
    assert run_part("main", unfinished, only=["early"]) == (page, [], ["early"])
