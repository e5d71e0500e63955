import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from roomside.daemon.config.schema import Config

ROOT = Path(__file__).parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_generated_sections_are_current():
    command = [sys.executable, "-m", "scripts.write_docs", "--check"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_toml_examples_are_valid_configs_and_relative_links_resolve(page):
    text = page.read_text()
    for example in re.findall(r"(?s)```toml\n(.*?)```", text):
        Config(**tomllib.loads(example))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
