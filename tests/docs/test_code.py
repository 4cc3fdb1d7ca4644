"""Runs the manual's code as it is written. A page's blocks of one language continue one another."""

import os
import re
import subprocess
import sys

import pytest
from pages import BLOCK, BLOCKS, BUILD, HEADER_FOLDERS, PAGES, ROOT, to_run

# Commands that install, build or need a GPU, and what runs them instead.
RUN_ELSEWHERE = (
    "./dev ",  # .ci/run
    "cmake ",  # tests/package
    "cd build && cpack",
    "pip install ",
    "sudo apt install ",
    "mpirun ",  # tests/distributed
    "build/bin/tenslet_",  # ./dev test
    "pytest ",  # ./dev test --all
    "python bench/",  # ./dev gpu
)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """The files that the manual speaks of."""
    import transformers
    from tokenizers import ByteLevelBPETokenizer

    folder = tmp_path_factory.mktemp("inputs")
    (folder / "build").symlink_to(BUILD)
    for name in ("examples", "include"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "sentences.txt").write_text("A cat sleeps.\nA kitten naps.\n", encoding="utf-8")
    (folder / "book.txt").write_bytes((ROOT / "LICENSE").read_bytes())

    # A folder comes before the hub's model of its name, so fine-tuning takes a second.
    gpt2 = folder / "distilbert/distilgpt2"
    sizes = {"vocab_size": 300, "n_embd": 16, "n_layer": 1, "n_head": 1}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(gpt2)
    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train(str(folder / "book.txt"), config.vocab_size, special_tokens=["<|endoftext|>"])
    tokenizer.save_model(str(gpt2))
    return folder


@pytest.fixture
def run(inputs, tmp_path):
    """Runs a command for some blocks, in a new folder that holds the inputs."""
    for entry in inputs.iterdir():
        (tmp_path / entry.name).symlink_to(entry)

    def run_for(blocks, *command):
        variables = {
            "PATH": os.pathsep.join(
                [str(BUILD / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
            ),
            "PYTHONPATH": str(BUILD / "python"),
            "TENSLET_CACHE_DIR": str(BUILD / "kernel-cache"),
        }
        if any(block.needs == "cuda" for block in blocks):
            if not (BUILD / "fake-cuda").exists():
                pytest.skip("this build has no CUDA")
            variables["LD_LIBRARY_PATH"] = str(BUILD / "fake-cuda")
        subprocess.run(command, cwd=tmp_path, env=os.environ | variables, check=True)

    return run_for


def cpp_program(pages):
    """One translation unit, whose argument names a page. Errors point into the pages."""
    includes = {"#include <iostream>", "#include <tenslet/tenslet.hpp>"}
    definitions = "namespace ts = tenslet;\n"
    calls = ""
    for name, blocks in pages.items():
        statements = ""
        for number, block in enumerate(blocks):
            code = f'{block.given}\n#line {block.line} "{block.page}"\n{block.code}'
            includes.update(re.findall(r"^#include <.*>", code, re.MULTILINE))
            code = re.sub(r"^#include <.*>", "", code, flags=re.MULTILINE)
            if "int main() {" in code:
                space = f"{name.replace('-', '_')}_{number}"
                definitions += f"namespace {space} {{{code.replace('int main', 'void main')}}}\n"
                code = f"{space}::main();\n"
            # Each block's scope lies in the last one's, so that it may use or reuse its names.
            statements += "{" + code
        calls += f'if (page == "{name}") {statements}{"}" * len(blocks)}\n'
    main = f"int main(int, char** words) {{\nconst std::string page = words[1];\n{calls}}}\n"
    return "\n".join([*sorted(includes), definitions, main])


@pytest.fixture(scope="session")
def cpp(tmp_path_factory):
    program = tmp_path_factory.mktemp("cpp") / "manual"
    source = program.with_suffix(".cpp")
    source.write_text(cpp_program(to_run("cpp")), encoding="utf-8")
    libraries = BUILD / "lib"
    command = [os.environ.get("CXX", "c++"), "-std=c++20", "-pthread", source, "-o", program]
    command += [f"-I{folder}" for folder in HEADER_FOLDERS]
    command += [*libraries.glob("libtenslet*.so"), f"-Wl,-rpath,{libraries}"]
    subprocess.run(command, check=True)
    return program


@pytest.mark.parametrize("page", to_run("cpp"))
def test_cpp(page, cpp, run):
    run(to_run("cpp")[page], cpp, page)


@pytest.mark.parametrize("page", to_run("python"))
def test_python(page, run):
    blocks = to_run("python")[page]
    script = "import tenslet as ts\n"
    for block in blocks:
        placed = "\n" * (block.line - 1) + block.code
        script += f"{block.given}\nexec(compile({placed!r}, {str(block.page)!r}, 'exec'))\n"
    run(blocks, sys.executable, "-c", script)


@pytest.mark.parametrize("page", to_run("sh"))
def test_shell(page, run):
    for block in to_run("sh")[page]:
        lines = f"{block.given}\n{block.code}".replace("\\\n", "").splitlines()
        script = "\n".join(line for line in lines if not line.startswith(RUN_ELSEWHERE))
        run([block], "bash", "-euxo", "pipefail", "-c", script)


def lines_of(text):
    return [line.strip() for line in text.splitlines() if line.strip()]


def test_every_other_block_is_text_or_a_true_excerpt():
    for block in BLOCKS:
        place = f"{block.page}:{block.line}"
        assert block.needs in ("", "cuda"), place
        if block.quotes:
            source = iter(lines_of((ROOT / block.quotes).read_text(encoding="utf-8")))
            assert all(line in source for line in lines_of(block.code)), place
        else:
            assert block.language in ("cpp", "python", "sh", "cmake", "text"), place


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_code_lies_outside_a_block(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    assert not re.findall(r"```.*|\n\n    .*", prose)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
