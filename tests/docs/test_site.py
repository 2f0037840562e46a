"""The manual builds without warnings, and its generated reference covers the whole public interface."""

import html
import re
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import daskgbm
import daskgbm.sklearn
from daskgbm.cli.app import app

pytestmark = pytest.mark.slow

pytest.importorskip("mkdocs", reason="The docs extra is not installed.")

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", folder]
    build = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert build.returncode == 0, build.stderr
    return folder


def test_the_api_reference_has_every_public_name(site):
    page = (site / "reference/python-api/index.html").read_text()
    names = [f"{module.__name__}.{name}" for module in (daskgbm, daskgbm.sklearn) for name in module.__all__]
    names += ["daskgbm.Model.predict", "daskgbm.sklearn.DaskGBMClassifier.fit"]
    assert [name for name in names if not re.search(rf'<h\d id="{re.escape(name)}"', page)] == []
    plan_section = page.partition('id="daskgbm.Plan"')[2].partition('id="daskgbm.WorkerPlan"')[0]
    assert [field.name for field in fields(daskgbm.Plan) if f">{field.name}<" not in plan_section] == []


def test_the_command_reference_has_every_visible_flag(site):
    page = html.unescape((site / "reference/command-line/index.html").read_text())
    sections = {section.partition('"')[0]: section for section in page.split('<h2 id="daskgbm-')[1:]}
    commands = typer.main.get_command(app).commands
    assert list(sections) == list(commands)
    for name, command in commands.items():
        options = [option for option in command.params if option.param_type_name == "option" and not option.hidden]
        expected = {flag for option in options for flag in (*option.opts, *option.secondary_opts)}
        spellings = " ".join(re.findall(r"<li><code>(.*?)</code>", sections[name]))
        assert set(re.findall(r"(?<!\S)--?[a-z][\w-]*", spellings)) == expected, name
