"""Rewrites the table in operators.md from the rules that the importer applies."""

import re
from pathlib import Path

from surebit.frontends.tflite_import import operator_table

page = Path(__file__).with_name("operators.md")
page.write_text(
    re.sub(r"\| Operator \| Types \|.*?\n\n", lambda _: f"{operator_table()}\n\n", page.read_text(), flags=re.S)
)
