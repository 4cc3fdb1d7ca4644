"""The manual names everything that is public, and nothing that is gone."""

import functools
import re
import sys

import pytest
from pages import BLOCK, BUILD, PAGES, ROOT

sys.path[:0] = [str(BUILD / "python"), str(ROOT / "tools")]

import api_reference  # noqa: E402

PRODUCT = ["cli", "hub", "include", "media", "models", "onnx", "python", "server", "src"]
# These name what Tenslet lacks.
UNCHECKED_PAGES = ("CHANGELOG", "pytorch")
# Names of other software, and those that the source puts together from parts.
NOT_IN_THE_SOURCE = {"--hostfile", "AVX3", "cudaDeviceSynchronize", "libnccl2", "q5_k_m", "sm_121"}


@functools.cache
def source_of(*entries):
    """The names and the text of the files at these places."""
    files = [file for entry in entries for file in (ROOT / entry, *(ROOT / entry).rglob("*"))]
    return "\n".join(
        f"{file}\n{file.read_text(encoding='utf-8', errors='replace')}"
        for file in files
        if file.is_file() and file.suffix != ".pyc" and file.parent != ROOT / "tests/docs"
    )


def whole_source():
    build = ["cmake", "CMakeLists.txt", "dev", "pyproject.toml"]
    return source_of(*PRODUCT, *build, "bench", "tests", "tools")


@functools.cache
def words_of(text):
    return set(re.findall(r"\w+", text)) | set(re.findall(r"--\w[\w-]*", text))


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
          Type();
          int method() const;
          bool operator==(const Type&) const;
         private:
          struct State { int inner; };
        };
        }"""
    plain = {name: [] for name in ("Kind", "limit", "Alias", "function")}
    members = ["Options", "callback", "size", "method"]
    assert api_reference.declarations(header) == plain | {"Type": members}


def test_the_python_page_has_functions_classes_members_and_constants():
    names = set(re.findall(r"`(\w+)`", api_reference.python_page()))
    assert {"attention", "Linear", "AdamW", "numpy", "float32", "FileError", "zeros_"} <= names


def test_the_api_pages_are_current():
    for file, content in api_reference.pages().items():
        assert file.read_text(encoding="utf-8") == content, "run tools/api_reference.py"


def test_every_environment_variable_is_in_the_manual():
    manual = "\n".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").rglob("*.md"))
    variables = set(re.findall(r'"(TENSLET_[A-Z_]+)"', source_of(*PRODUCT)))
    assert "TENSLET_THREADS" in variables
    missing = variables - words_of(manual)
    assert not missing, " ".join(sorted(missing))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem not in UNCHECKED_PAGES], ids=lambda page: page.stem
)
def test_the_names_and_options_in_the_text_exist(page):
    """Only a span that is one name, call or option counts, since others quote other programs."""
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    spans = re.findall(r"`([^`]*)`", prose)
    uses = [re.fullmatch(r"(--[\w-]+).*|(?:\w+(?:\.|::))*(\w+)(?:[(=].*)?", span) for span in spans]
    gone = {use[1] or use[2] for use in uses if use} - words_of(whole_source()) - NOT_IN_THE_SOURCE
    assert not gone, " ".join(sorted(gone))


def test_the_pages_that_the_source_names_exist():
    for path in set(re.findall(r"\bdocs/[\w/-]+\.md", whole_source())):
        assert (ROOT / path).exists(), path
