"""The code blocks of README.md and docs/. docs/internals/testing.md says how to write one."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("TENSLET_BUILD") or ROOT / "build").resolve()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
HEADER_FOLDERS = [
    ROOT / library / "include" for library in (".", "hub", "media", "models", "onnx", "server")
]

BLOCK = re.compile(
    r"^(?:<!-- (?P<kind>given|quotes|needs)\s(?P<note>(?:(?!-->).)*)\s-->\n+)?"
    r"```(?P<language>\w*)\n(?P<code>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    page: Path
    line: int
    language: str
    code: str
    #: Code that runs first, and that readers do not see.
    given: str = ""
    #: The file that this is an excerpt of. It is run there.
    quotes: str = ""
    #: "cuda", for which the driver's test double stands in.
    needs: str = ""


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for found in BLOCK.finditer(text):
        line = text.count("\n", 0, found.start("code")) + 1
        note = {found["kind"]: found["note"]} if found["kind"] else {}
        yield Block(page, line, found["language"], found["code"], **note)


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def to_run(language):
    """The blocks of each page that has any."""
    pages = {}
    for block in BLOCKS:
        if block.language == language and not block.quotes:
            pages.setdefault(block.page.stem, []).append(block)
    return pages
