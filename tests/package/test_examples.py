"""The examples that need more than an installed package, and the README's share in them."""

import re
import sys

from consumer import BUILD, EXAMPLES, ROOT, run


def test_beside_pytorch():
    output = run(sys.executable, EXAMPLES / "beside_pytorch.py", PYTHONPATH=str(BUILD / "python"))
    assert "agree" in output


def lines_of(text):
    return {line.strip() for line in text.splitlines() if line.strip()}


def test_the_readme_shows_only_code_that_an_example_runs():
    examples = [lines_of(path.read_text(encoding="utf-8")) for path in EXAMPLES.glob("*.*")]
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```(?:cpp|python)\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
    assert blocks
    for block in blocks:
        assert any(lines_of(block) <= example for example in examples), block
