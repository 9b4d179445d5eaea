"""Every Python sample in the manual runs, and states true things in its `assert` lines."""

import doctest
import importlib
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda p: p.name)
@pytest.mark.slow
def test_samples_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec(compile("\n".join(samples(page)), page.name, "exec"), {"__name__": "sample"})


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", ["optim._adamw", "kg._reldiff"])
def test_docstring_examples(module):
    failed, attempted = doctest.testmod(importlib.import_module(f"methods_jax.{module}"))
    assert attempted and not failed


def test_the_api_reference_is_current():
    reference = runpy.run_path(str(ROOT / "docs/make_api.py"))["reference"]
    assert (ROOT / "docs/api.md").read_text(encoding="utf-8") == reference()
