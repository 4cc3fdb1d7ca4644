"""docs/api.md has every public name, and no other."""

import inspect
import re
import sys

import pytest
from pages import BUILD, HEADER_FOLDERS, ROOT

REFERENCE = (ROOT / "docs/api.md").read_text(encoding="utf-8")
HEADERS = sorted(header for folder in HEADER_FOLDERS for header in folder.rglob("*.hpp"))


def names_in(markdown):
    return set(re.findall(r"[A-Za-z_]\w*", " ".join(re.findall(r"`([^`]*)`", markdown))))


def without(pattern, replacement, text):
    """Replaces from the inside out, so that the pattern may nest."""
    count = 1
    while count:
        text, count = re.subn(pattern, replacement, text)
    return text


def declared_names(header):
    """Types, functions, constants, methods and fields, unless private or in namespace detail."""
    code = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"|^#.*|\[\[.*?\]\]|TENSLET_API', "", header, flags=re.M)
    code = without(r"\([^()]*\)", "@", code)
    names = set()
    # For each open brace: whether what surrounds it is public, and whether its own part is.
    scopes = [(True, True)]
    for statement, end in re.findall(r"(.*?)([;{}]|(?:public|protected|private):)", code, re.S):
        is_visible = all(scopes[-1])
        plain = without(r"<[^<>]*>", "", statement)
        kind = re.search(r"\b(namespace|enum|class|struct)\s+(?:class )?([\w:]+)", plain)
        if kind:
            name = kind[2] if end == "{" and kind[1] != "namespace" else None
        else:
            found = re.search(r"(\w+)\s*(?:[@=]|$)", plain.strip())
            is_named = found and not re.search(r"\boperator\b|\busing [^=]*$", statement)
            name = found[1] if is_named else None
        if name and is_visible:
            names.add(name)

        if end == "{":
            has_members = bool(kind) and kind[1] != "enum" and not kind[2].endswith("detail")
            scopes.append((is_visible and has_members, has_members and kind[1] != "class"))
        elif end == "}":
            scopes.pop()
        elif end != ";":
            scopes[-1] = (scopes[-1][0], end == "public:")
    return names


def python_names():
    sys.path.insert(0, str(BUILD / "python"))
    import tenslet as ts

    def is_ours(value):
        owner = value if hasattr(value, "__module__") else type(value)
        return not inspect.ismodule(value) and str(owner.__module__).startswith("tenslet")

    names = set()
    for module in (ts, ts.nn, ts.optim, ts.distributed, ts.media, ts.models, ts.onnx):
        for name, value in vars(module).items():
            if name.startswith("_") or not is_ours(value):
                continue
            names.add(name)
            if inspect.isclass(value):
                names.update(member for member in vars(value) if not member.startswith("_"))
    return names


def test_the_reader_of_headers():
    header = """
        namespace tenslet {
        namespace detail { struct Hidden { int field; }; }
        enum class Kind : int { one, two };
        inline constexpr int limit = 3;  // not_this()
        using Alias = std::vector<std::pair<int, int>>;
        template <class T = float> T function(const Shape& shape = {}) { int local; return 1; }
        class TENSLET_API Type : public Base {
          int secret_;
         public:
          struct Options { std::function<void(int)> callback; std::optional<int> size{}; };
          int method() const;
          bool operator==(const Type&) const;
         private:
          struct State { int inner; };
        };
        }"""
    expected = "Kind limit Alias function Type Options callback size method"
    assert declared_names(header) == set(expected.split())


@pytest.mark.parametrize("header", HEADERS, ids=lambda header: header.name)
def test_a_headers_names_are_in_the_section_that_links_to_it(header):
    link = f"(../{header.relative_to(ROOT)})"
    sections = [section for section in re.split(r"^#+ ", REFERENCE, flags=re.M) if link in section]
    missing = declared_names(header.read_text(encoding="utf-8")) - names_in("".join(sections))
    assert not missing, " ".join(sorted(missing))


def test_the_python_packages_names_are_there():
    names = python_names()
    assert {"attention", "Linear", "AdamW", "numpy", "float32", "FileError"} <= names
    missing = names - names_in(REFERENCE)
    assert not missing, " ".join(sorted(missing))


def test_no_row_is_of_a_name_that_is_gone():
    known = python_names()
    for header in HEADERS:
        known.update(re.findall(r"\w+", re.sub(r"//.*", "", header.read_text(encoding="utf-8"))))
    first_column = " ".join(re.findall(r"^\| (.*?) \|", REFERENCE, re.MULTILINE))
    gone = names_in(without(r"\([^()]*\)", "", first_column)) - known
    assert not gone, " ".join(sorted(gone))
