"""Results on stdout."""

import json
import re
import sys
from typing import Any


def print_json(metrics: dict[str, Any]) -> None:
    print(json.dumps(metrics, indent=1, ensure_ascii=False))


def print_csv(table: Any) -> None:
    table = table.map(_as_text).rename(columns=_as_text)
    table.to_csv(sys.stdout, index=False, float_format="%.6g", lineterminator="\n")


def _as_text(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from reading text as a formula."""
    if not isinstance(cell, str) or re.fullmatch(r"[+-][\d.,]+([eE][+-]?\d+)?", cell):
        return cell
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
