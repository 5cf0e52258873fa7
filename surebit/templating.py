"""Jinja, set up for source code."""

from importlib.metadata import version

import jinja2

from .output_folder import BANNER


def banner(detail: str = "") -> str:
    return f"{BANNER} {version('surebit')}{detail}. Edits will be overwritten."


def templates_of(package: str) -> jinja2.Environment:
    """The templates in a package's `templates` folder. Each knows `banner`."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.globals["banner"] = banner()
    return templates
