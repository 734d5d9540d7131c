"""The check and the published site, through asv itself, on a project whose clock is made up."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from asv.commands.publish import Publish
from asv.config import Config
from asv.environment import ExistingEnvironment
from asv.machine import Machine, MachineCollection

from asv_benchmarks import check, publishing

SUITE = """
import json, pathlib

class Toy:
    rounds, repeat, number, warmup_time, params = 2, 4, 1, 0, ("a", "b")
    now = n_calls = 0

    def timer(self):
        return self.now

    def read(self, key):
        value = json.loads(pathlib.Path({installed!r}).read_text())[key]
        if value == "skip":
            raise NotImplementedError
        return value

    def setup(self, name):
        self.seconds = self.read(name)

    def time_it(self, name):
        self.n_calls += 1
        self.now += self.seconds + self.n_calls / 1000

    def track_count(self, name):
        return self.read("count")

    def track_checksum(self, name):
        return self.read("checksum")

    track_checksum.unit = "checksum"
"""
SOUND = {"a": 1, "b": 1, "count": 100, "checksum": 1000}

compare = partial(check.compare, rounds=1)


def git(*arguments):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.check_output(["git", *settings, *arguments], text=True).strip()


class Copying(ExistingEnvironment):
    """This Python, into which a commit is installed by copying its one file."""

    tool_name, matches_python_fallback = "copying", True

    def __init__(self, conf, python, requirements, variables):
        super().__init__(conf, sys.executable, requirements, variables)

    def can_install_project(self):
        return True

    def install_project(self, conf, repo, commit_hash=None):
        Path("installed.json").write_text(git("show", f"{commit_hash}:toy.json"))


@pytest.fixture
def conf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # asv will not alternate between commits in an environment that it takes for its own.
    monkeypatch.setattr("asv.environment.ExistingEnvironment", type("Other", (), {}))
    monkeypatch.setattr(MachineCollection, "get_machine_file_path", lambda: "machine.json")
    Machine.load(**Machine.get_defaults())
    Path("suite").mkdir()
    Path("suite/__init__.py").touch()
    Path("suite/toy.py").write_text(SUITE.format(installed=str(tmp_path / "installed.json")))
    Path("pyproject.toml").write_text('[project]\nname = "toy"\ndescription = "A toy"')
    git("init", "--quiet", "--initial-branch", "main")
    settings = {"repo": ".", "environment_type": "copying", "benchmark_dir": "suite"}
    return Config.from_json(settings | {"branches": ["HEAD"]})


def commit(message="Change the toy", **changes):
    Path("toy.json").write_text(json.dumps(SOUND | changes))
    git("add", "toy.json")
    git("commit", "--quiet", "--allow-empty", "--message", message)
    return git("rev-parse", "HEAD")


def marked(output):
    return re.findall(r"^\| \+ .*\| (\S+) +\|$", output, re.MULTILINE)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"a": 1.07, "b": 0.5}, []),
        ({"b": 1.2}, ["toy.Toy.time_it('b')"]),
        ({"count": 120}, ["toy.Toy.track_count('a')", "toy.Toy.track_count('b')"]),
    ],
)
def test_only_a_rise_beyond_the_factor_fails(conf, capsys, changes, expected):
    assert compare(conf, commit(), commit(**changes), []) == bool(expected)
    assert marked(capsys.readouterr().out) == expected


@pytest.mark.parametrize(
    ("before", "after", "pattern", "message"),
    [
        ({"a": None}, {"a": None}, "time", "time_it('a') failed on the base and the branch."),
        ({}, {"a": "skip"}, "time", "time_it('a') ran on the base, but was skipped on the branch."),
        ({"a": "skip"}, {"a": "skip"}, r"time_it\('a", "Nothing was measured for time_it"),
        ({}, {"checksum": 999}, "checksum", "the two commits give different answers."),
        ({}, {}, "count absent", "Nothing was measured for absent"),
        ({}, {}, "absent", ""),
    ],
)
def test_what_asv_would_pass_unmeasured_fails(conf, capsys, before, after, pattern, message):
    assert compare(conf, commit(**before), commit(**after), pattern.split()) == 1
    assert message in capsys.readouterr().out


def test_suspects_alone_get_more_samples_and_old_figures_do_not_count(conf, capsys):
    base, branch = commit(), commit(b=1.2)
    assert compare(conf, base, branch, ["time"]) == 1
    for measured in (base, branch):
        (file,) = Path("results").glob(f"*/{measured[:8]}-*.json")
        saved = json.loads(file.read_text())
        samples = saved["results"]["toy.Toy.time_it"][saved["result_columns"].index("samples")]
        assert list(map(len, samples)) == [8, 16]
    capsys.readouterr()
    assert compare(conf, base, branch, [r"time_it\('a"]) == 0
    assert "time_it('b')" not in capsys.readouterr().out


def test_the_site_has_every_branch_and_its_links_lead_to_the_commits(conf, monkeypatch):
    base = commit()
    git("switch", "--quiet", "--create", "feature")
    branch = commit("Show <b> as text")
    git("switch", "--quiet", "main")
    compare(conf, base, branch, ["count"])
    monkeypatch.setattr(Publish, "run", Publish.run)  # This undoes the plugin afterwards.
    publishing.setup()
    Publish.run(conf)
    index = json.loads(Path("html/index.json").read_text())
    assert index["params"]["branch"] == ["main", "feature"]
    assert list(index["benchmarks"]) == ["toy.Toy.track_count"]
    (graph,) = Path("html/graphs").glob("**/branch-feature/**/toy.Toy.track_count.json")
    shown = [index["revision_to_hash"][str(at)] for at, _ in json.loads(graph.read_text())]
    assert shown == [base, branch]
    file, anchor = (index["show_commit_url"] + branch[: index["hash_length"]]).split("#")
    page = Path("html", file).read_text()
    assert file == index["project_url"]
    assert f'id="{anchor}"' in page
    assert "Show &lt;b&gt; as text" in page
