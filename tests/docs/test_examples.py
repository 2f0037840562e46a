"""The manual's examples run, and its links lead somewhere.

A block that needs other machines says so in a comment above it. It is only compiled, and commands that start a
cluster are only parsed.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import dask
import dask.dataframe
import numpy as np
import pandas
import pytest
import typer
import xgboost
from typer.testing import CliRunner

import daskgbm
from daskgbm.cli.app import app
from daskgbm.cluster.local import local_cluster
from tests.helpers import CPU, write

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .*? -->\n)?```(python|sh|yaml)\n(.*?)```", re.S)
PARAMS = {"objective": "binary:logistic"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A folder with the tables and the finished runs that the examples speak of."""
    folder, random, rows = tmp_path_factory.mktemp("home"), np.random.default_rng(0), 300
    table = pandas.DataFrame(
        {
            "id": np.arange(rows),
            "amount": random.exponential(10, rows),
            "city": random.choice(["Oslo", "Lima"], rows),
            "time": pandas.date_range("2024-09-01", periods=rows, freq="8h", tz="UTC"),
            "label": random.integers(0, 2, rows),
        }
    )
    others = {"w": 1.0, "zip": table.id % 7, "customer": table.id % 40, "comment": "", "month": table.time.dt.month}
    others |= {"day": table.time.dt.date, "origin": table.city, "late": table.label, "fraud": table.label}
    for name in ("train", "valid", "test", "new", "flights", "payments", "today", "holdout"):
        write(table.assign(**others), folder / name)
    (folder / "train.libsvm").write_text("1 0:1 3:2\n0 1:2\n" * 20)
    with local_cluster("cpu", 1) as client:
        for name, label in (("a", "label"), ("yesterday", "fraud")):
            data = daskgbm.Dataset(folder / "train", label=label, features=["amount", "city", "time"])
            daskgbm.train(client, PARAMS | CPU, data, 2, out=folder / "runs" / name)
    return folder


def commands(block):
    for line in block.replace("\\\n", " ").splitlines():
        if line.startswith("daskgbm "):
            yield shlex.split(line, comments=True)[1:]


def parse(words):
    group = typer.main.get_command(app)
    group.commands[words[0]].make_context(words[0], words[1:])
    if "--" in words and words[words.index("--") + 1] == "daskgbm":
        parse(words[words.index("--") + 2 :])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("page", [own for own in PAGES if BLOCK.search(own.read_text())], ids=lambda own: own.name)
def test_the_examples_run(cluster_of, home, tmp_path, monkeypatch, page):
    client, text = cluster_of(1), page.read_text()
    shutil.copytree(home, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(os.environ, "MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    if re.search(r'out[=:]? ?"?runs/a(?![\w/])', text):  # The page makes this run itself.
        shutil.rmtree("runs/a")
    names = {"daskgbm": daskgbm, "dask": dask, "pandas": pandas, "xgboost": xgboost, "client": client, "params": PARAMS}
    names |= {f"d{name}": daskgbm.Dataset(name, label="label") for name in ("train", "valid")}
    names["add_features"] = lambda rows: rows.assign(large=rows.amount > 20)
    blocks = sorted(BLOCK.findall(text), key=lambda block: block[1] != "yaml")
    with dask.config.set({"scheduler-address": client.scheduler.address}):
        for excuse, language, block in blocks:
            if language == "yaml":
                Path("job.yaml").write_text(block)
            elif language == "python":
                code = compile(block, page.name, "exec")
                if not excuse:
                    exec(code, names)
            for words in commands(block) if language == "sh" else ():
                if words[0] in ("train", "plan", "predict", "evaluate"):
                    done = CliRunner().invoke(app, words, catch_exceptions=False)
                    assert done.exit_code == 0, (words, done.output)
                else:
                    parse(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda own: own.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_reference_has_every_public_name():
    text = (ROOT / "docs/reference/public-interface.md").read_text()
    public = [*daskgbm.__all__, *typer.main.get_command(app).commands]
    assert [name for name in public if not re.search(rf"`{name}[`(]", text)] == []
