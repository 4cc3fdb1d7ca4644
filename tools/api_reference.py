"""Writes the API pages of docs/reference, from the public headers and the built Python package.

Run it as `PYTHONPATH=build/python python tools/api_reference.py`.
"""

import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import tenslet as ts

ROOT = Path(__file__).resolve().parents[1]
REFERENCE = ROOT / "docs/reference"
LIBRARIES = ["tenslet", "models", "hub", "onnx", "media", "server"]
MODULES = {
    "tenslet": ts,
    "tenslet.nn": ts.nn,
    "tenslet.nn.init": ts.nn.init,
    "tenslet.optim": ts.optim,
    "tenslet.distributed": ts.distributed,
    "tenslet.models": ts.models,
    "tenslet.onnx": ts.onnx,
    "tenslet.media": ts.media,
}

CPP_INTRODUCTION = """\
# C++ API

This page lists every public name under the header that declares it. The header's comments give
its shapes, dtypes and errors. `<tenslet/tenslet.hpp>` includes the tensors, operations, layers and
optimizers. `tools/api_reference.py` writes this page.
"""

PYTHON_INTRODUCTION = """\
# Python API

This page lists every public name with the first sentence of its docstring. `help(ts.attention)`
shows the whole docstring and the signature. `tools/api_reference.py` writes this page.
"""


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def first_sentence(text: str) -> str:
    """As Markdown that fits a table's cell."""
    paragraph = " ".join(text.strip().split("\n\n")[0].split())
    sentence = re.split(r"(?<=[^.]\.) (?=[A-Z`'\"])", paragraph)[0]
    escaped = re.sub(r"(`[^`]*`)|([*<])", lambda found: found[1] or f"\\{found[2]}", sentence)
    return escaped.replace("|", "\\|")


def without(pattern: str, replacement: str, text: str) -> str:
    """Replaces from the inside out, so that the pattern may nest."""
    count = 1
    while count:
        text, count = re.subn(pattern, replacement, text)
    return text


def declarations(header: str) -> dict[str, list[str]]:
    """The names in a header's namespaces, each with its public members, in their order."""
    code = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"|^#.*|\[\[.*?\]\]|TENSLET_API', "", header, flags=re.M)
    code = without(r"\([^()]*\)", "@", code)
    names: dict[str, list[str]] = {}
    # For each open brace: whether what surrounds it is public, whether its own part is, and the
    # outermost type that it lies in.
    scopes = [(True, True, "")]
    for statement, end in re.findall(r"(.*?)([;{}]|(?:public|protected|private):)", code, re.S):
        is_reachable, is_public, owner = scopes[-1]
        is_visible = is_reachable and is_public
        plain = without(r"<[^<>]*>", "", statement)
        kind = re.search(r"\b(namespace|enum|class|struct)\s+(?:class )?([\w:]+)", plain)
        if kind:
            name = kind[2] if end == "{" and kind[1] != "namespace" else ""
        else:
            found = re.search(r"(\w+)\s*(?:[@=]|$)", plain.strip())
            is_operator_or_import = re.search(r"\boperator\b|\busing [^=]*$", statement)
            name = found[1] if found and not is_operator_or_import else ""
        if name and is_visible:
            members = names.setdefault(owner or name, [])
            if owner and name not in (owner, *members):
                members.append(name)

        if end == "{":
            has_members = kind is not None and kind[1] != "enum" and not kind[2].endswith("detail")
            is_class = kind is not None and kind[1] == "class"
            scopes.append((is_visible and has_members, not is_class, owner or name))
        elif end == "}":
            scopes.pop()
        elif end != ";":
            scopes[-1] = (is_reachable, end == "public:", owner)
    return names


def header_section(header: Path, folder: Path) -> str:
    text = header.read_text(encoding="utf-8")
    names = declarations(text)
    if not names:
        return ""
    parts = [f"### [{header.relative_to(folder)}](../../{header.relative_to(ROOT)})"]
    if opening := re.match(r"(?://.*\n)+", text):
        parts.append(first_sentence(re.sub(r"(?m)^//", "", opening[0])).rstrip(":.") + ".")
    if plain := [name for name, members in names.items() if not members]:
        parts.append(listed(plain))
    if rows := [f"| `{name}` | {listed(members)} |" for name, members in names.items() if members]:
        parts.append("\n".join(["| Type | Members |", "|---|---|", *rows]))
    return "\n" + "\n\n".join(parts) + "\n"


def cpp_page() -> str:
    page = CPP_INTRODUCTION
    for library in LIBRARIES:
        folder = ROOT / "include" if library == "tenslet" else ROOT / library / "include"
        page += f"\n## tenslet::{library}\n"
        page += "".join(header_section(header, folder) for header in sorted(folder.rglob("*.hpp")))
    return page


def is_ours(value: object) -> bool:
    owner = value if hasattr(value, "__module__") else type(value)
    return not inspect.ismodule(value) and str(owner.__module__).startswith("tenslet")


def summary(name: str, value: object) -> str:
    """An overloaded function gets a sentence for each overload."""
    text = (value.__doc__ or "") if callable(value) else f"A `{type(value).__name__}`."
    overloads = re.split(rf"(?m)^(?:(?:\d+\. ``)?{name}\(.*|Overloaded function\.)$", text)
    return " ".join(dict.fromkeys(filter(None, map(first_sentence, overloads))))


def module_section(title: str, module: ModuleType) -> str:
    rows = []
    for name, value in sorted(vars(module).items(), key=lambda item: item[0].lower()):
        is_imported = module is not ts and getattr(ts, name, None) is value
        if name.startswith("_") or not is_ours(value) or is_imported:
            continue
        own = vars(value) if inspect.isclass(value) else {}
        members = sorted(member for member in own if not member.startswith("_"))
        rows.append(f"| `{name}` | {summary(name, value)} | {listed(members)} |\n")
    return f"\n## {title}\n\n| Name | Summary | Members |\n|---|---|---|\n{''.join(rows)}"


def python_page() -> str:
    return PYTHON_INTRODUCTION + "".join(module_section(*each) for each in MODULES.items())


def pages() -> dict[Path, str]:
    return {REFERENCE / "cpp-api.md": cpp_page(), REFERENCE / "python-api.md": python_page()}


if __name__ == "__main__":
    for file, content in pages().items():
        file.write_text(content, encoding="utf-8")
