"""Jinja, set up for source code."""

import jinja2


def templates_of(package: str) -> jinja2.Environment:
    """The templates in a package's `templates` folder."""
    return jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
