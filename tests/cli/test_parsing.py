import pytest

from rerank.cli.parsing import parse


@pytest.mark.parametrize(
    ("config", "flags", "cache"),
    [
        ("", [], None),
        ("", ["--no-cache"], False),
        ("cache: false", [], False),
        ("cache: yes", [], True),
        ("cache: kept", ["--no-cache"], False),
        ("cache: false", ["--cache", "kept"], "kept"),
    ],
)
def test_the_cache_is_a_folder_or_is_off(write, config, flags, cache):
    _, options = parse(["apply", "--nbest", "a", "--config", str(write("c.yaml", config)), *flags])
    assert options.cache == cache
