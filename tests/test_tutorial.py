import subprocess
import sys
from pathlib import Path

TUTORIAL = Path(__file__).parents[1] / "docs" / "tutorial.md"

RUN_WITHOUT_EXTRAS = """
import doctest, pathlib, re, sys
sys.modules.update(dict.fromkeys(["matplotlib", "pandas", "pyarrow", "scipy", "sklearn"]))
blocks = re.findall("```pycon\\n(.*?)```", pathlib.Path(sys.argv[1]).read_text(), re.DOTALL)
examples = doctest.DocTestParser().get_doctest("\\n".join(blocks), {}, "tutorial", None, 0)
failed, attempted = doctest.DocTestRunner().run(examples)
sys.exit(failed or not attempted)
"""


def test_the_tutorial_prints_what_it_shows():
    command = [sys.executable, "-c", RUN_WITHOUT_EXTRAS, TUTORIAL]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
