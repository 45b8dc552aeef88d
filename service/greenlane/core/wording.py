"""Fills in the templates beside this module. They escape other people's words with `code` and `text`."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from greenlane.core import markdown
from greenlane.core.spelling import listed, quoted


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values).strip()


@cache
def source(name: str) -> str:
    return (files(__package__) / "templates" / name).read_text()


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(code=quoted, text=markdown.text, block=markdown.block, listed=listed)
    environment.filters.update(literal=markdown.code, prose=_prose)
    return environment


def _prose(text: str) -> str:
    """Escaped prose in which pairs of backticks stay code."""
    parts = re.split(r"(\S*`[^`\n]+`\S*)", text)
    return " ".join(
        filter(
            None, (_with_code(part) if place % 2 else markdown.text(part) for place, part in enumerate(parts))
        )
    )


def _with_code(word: str) -> str:
    before, inside, after = word.split("`", 2)
    return markdown.text(before) + markdown.code(inside) + markdown.text(after)
