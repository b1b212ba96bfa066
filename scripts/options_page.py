"""Write docs/options.md from the options' own declarations."""

from collections import defaultdict
from pathlib import Path

from msgspec import inspect

from rerank.cli.options import COMMANDS
from rerank.cli.parsing import described, option_fields

_INTRODUCTION = """# Options

Each key works in a [config file](commands.md#config-files), as a flag (`held_out` is `--held-out`),
and as a keyword in Python. `scripts/options_page.py` writes this page.
"""


def page() -> str:
    commands: dict[str, list[str]] = defaultdict(list)
    for name, kind in COMMANDS.items():
        for field in option_fields(kind).values():
            commands[_row(field)].append(name)
    sections: dict[str, list[str]] = defaultdict(list)
    for row, names in commands.items():
        sections["Every command" if len(names) == len(COMMANDS) else ", ".join(names)].append(row)
    return _INTRODUCTION + "".join(
        f"\n## {title}\n\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}"
        for title, rows in sections.items()
    )


def _row(field: inspect.Field) -> str:
    meaning, default = described(field)
    default = "required" if field.required else default and f"`{default.lower()}`"
    return f"| `{field.name}` | {default} | {meaning} |\n"


if __name__ == "__main__":
    Path(__file__).parents[1].joinpath("docs/options.md").write_text(page())
