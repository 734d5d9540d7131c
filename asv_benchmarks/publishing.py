"""An asv plugin that fits the published site to a clone, whatever its branches and its host.

asv's configuration can only list branches by name, and can only link to a public address. So this
takes the branches from git, and gives the site a page of its own for the project and its commits.
"""

import html
import json
import subprocess
import tomllib
from pathlib import Path

from asv.commands.publish import Publish

_PAGE = """<!doctype html>
<meta charset="utf-8">
<title>{name}</title>
<style>
  body {{ font-family: sans-serif; max-width: 60em; margin: 2em auto }}
  pre {{ padding: 1em; border-top: 1px solid #ccc; white-space: pre-wrap }}
  pre:target {{ background: #fff8d6 }}
</style>
<h1>{name}</h1>
<p>{description}.</p>
<p>These are the commits in the <a href="index.html">benchmarks' graphs</a>.</p>
{commits}
"""


def _git(conf, *arguments: str) -> str:
    command = ["git", "-C", conf.repo, *arguments]
    return subprocess.run(command, check=True, capture_output=True, encoding="utf-8").stdout


def setup() -> None:
    """asv calls this when it loads the plugin."""
    publish = Publish.run

    def run(conf, range_spec=None, pull=True):
        branches = _git(conf, "for-each-ref", "--format=%(refname:short)", "refs/heads").split()
        is_detached = not _git(conf, "branch", "--show-current").strip()
        conf.branches = sorted(branches, key=lambda name: name != "main") + ["HEAD"] * is_detached
        conf.project_url, conf.show_commit_url = "project.html", "project.html#"
        status = publish(conf, range_spec, pull)
        index = json.loads((file := Path(conf.html_dir, "index.json")).read_text("utf-8"))
        # The front page would have an empty panel for each benchmark that was never recorded.
        recorded = {graph.stem for graph in Path(conf.html_dir, "graphs", "summary").glob("*.json")}
        index["benchmarks"] = {k: v for k, v in index["benchmarks"].items() if k in recorded}
        file.write_text(json.dumps(index), "utf-8")
        _write_page(conf, index["revision_to_hash"])
        return status

    Publish.run = run


def _write_page(conf, hashes: dict[str, str]) -> None:
    # The graphs link to a commit by its short hash, and the feed of regressions by its whole one.
    commits = [
        f'<pre id="{commit[: conf.hash_length]}"><a id="{commit}"></a>'
        f"{html.escape(_git(conf, 'show', '--stat', commit))}</pre>"
        for commit in map(hashes.get, sorted(hashes, key=int, reverse=True))
    ]
    project = tomllib.loads(Path(conf.repo, "pyproject.toml").read_text("utf-8"))["project"]
    page = _PAGE.format(commits="\n".join(commits), **project)
    Path(conf.html_dir, "project.html").write_text(page, "utf-8")
