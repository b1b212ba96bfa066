"""Write docs/options.md from the options' own declarations."""

from pathlib import Path

from msgspec import inspect

from rerank.cli.options import COMMANDS
from rerank.cli.parsing import described, grouped_fields
from rerank.cli.topics import METHODS, TOPICS

_INTRODUCTION = """# Options

Each key works in a [config file](commands.md#config-files), as a flag (`held_out` is `--held-out`),
and as a keyword in Python. Shared options come first, and then each command's own. Defaults are in
parentheses. `scripts/options_page.py` writes this page.
"""


def page() -> str:
    # An entry stands once: under its topic, or else under all the commands that have it.
    sections: dict[str, list[str]] = {title.capitalize(): [] for title in (*TOPICS, METHODS)}
    commands: dict[str, list[str]] = {}
    for command in COMMANDS:
        for title, fields in grouped_fields(command).items():
            for entry in map(_entry, fields):
                if title == command:
                    commands.setdefault(entry, []).append(command)
                elif entry not in sections[title.capitalize()]:
                    sections[title.capitalize()].append(entry)
    for entry, names in commands.items():
        sections.setdefault(f"For {', '.join(names)}", []).append(entry)
    return _INTRODUCTION + "".join(
        f"\n## {title}\n\n{''.join(entries)}" for title, entries in sections.items()
    )


def _entry(field: inspect.Field) -> str:
    meaning, default = described(field)
    if field.required:
        default = "required"
    note = f" ({default.lower()})" if default not in ("", "False") else ""
    return f"- `{field.name}`{note}: {meaning}\n"


if __name__ == "__main__":
    Path(__file__).parents[1].joinpath("docs/options.md").write_text(page())
