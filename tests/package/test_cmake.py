"""Tenslet as a C++ project meets it: installed, packaged, or built as part of that project."""

import json
import re
import shutil
import subprocess
import tarfile

import pytest
from consumer import (
    BUILD,
    EXAMPLES,
    MINILM,
    ROOT,
    assert_embedded,
    assert_encoded,
    assert_no_binary_searches_the_current_folder,
    build_folder,
    options_of_the_build,
    run,
)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that has been moved since."""
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


def test_the_examples_build_and_run_against_a_moved_install(prefix, tmp_path):
    source = shutil.copytree(EXAMPLES, tmp_path / "examples")
    build = tmp_path / "build"
    run("cmake", "-S", source, "-B", build, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert run(build / "first_tensor").endswith("[[ 6, 15],\n [15, 51]]\n")
    assert_encoded(run(build / "encoder_block"))
    assert_embedded(run(build / "embeddings", MINILM))
    assert "step 500" in run(build / "training_loop")
    # The command also has the server and the ONNX importer.
    for program, libraries in (build / "embeddings", 3), (prefix / "bin/tenslet", 5):
        loaded = re.findall(r"libtenslet\S* => (.*)", run("ldd", program))
        assert len(loaded) == libraries
        assert all(path.startswith(str(prefix)) for path in loaded)


def test_the_install_has_every_back_end_of_the_build(prefix):
    command = "--json", "devices"
    assert run(prefix / "bin/tenslet", *command) == run(BUILD / "bin/tenslet", *command)
    assert any(prefix.rglob("libwgpu_native.so")) == (BUILD / "wgpu-headers").exists()


def test_no_binary_searches_the_current_folder(prefix):
    built = [BUILD / name for name in ("bin", "lib", "python", "fake-cuda")]
    assert_no_binary_searches_the_current_folder(prefix, *built)


def test_only_the_public_api_is_exported(prefix):
    headers = "".join(path.read_text(encoding="utf-8") for path in prefix.rglob("*.hpp"))
    public_words = set(re.findall(r"\w+", re.sub(r"//.*", "", headers)))
    libraries = list(prefix.rglob("libtenslet*.so"))
    assert len(libraries) == 7
    for library in libraries:
        symbols = run("nm", "--dynamic", "--defined-only", "--demangle", "--just-symbols", library)
        assert symbols
        for symbol in set(symbols.splitlines()) - {"tenslet_media_plugin", "tenslet_codecs_plugin"}:
            name = re.match(r"(?:[a-z -]+ (?:for|to) )?(tenslet::[\w:~]+)", symbol)
            assert name and set(re.findall(r"\w+", name[1])) <= public_words, symbol


def test_cpack_makes_a_deb_and_a_tarball(prefix, tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, cwd=tmp_path)
    installed = {str(path.relative_to(prefix)) for path in prefix.rglob("*") if not path.is_dir()}

    (tarball,) = tmp_path.glob("*.tar.gz")
    with tarfile.open(tarball) as archive:
        assert {entry.name.partition("/")[2] for entry in archive if not entry.isdir()} == installed

    (deb,) = tmp_path.glob("*.deb")
    assert "libfmt" in run("dpkg-deb", "--field", deb, "Depends")
    run("dpkg-deb", "--extract", deb, tmp_path / "root")
    command = tmp_path / "root/usr/bin/tenslet"
    (vector,) = json.loads(run(command, "--json", "embed", "--model", MINILM, "Hi"))["embeddings"]
    assert len(vector) == 384


INCLUSIONS = {
    "add_subdirectory": f'add_subdirectory("{ROOT}" tenslet)',
    "FetchContent": "include(FetchContent)\n"
    f'FetchContent_Declare(tenslet SOURCE_DIR "{ROOT}")\nFetchContent_MakeAvailable(tenslet)',
}


def configure_parent(inclusion, folder, build):
    (folder / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.22)
        project(parent LANGUAGES CXX)
        {INCLUSIONS[inclusion]}
        add_executable(parent "{EXAMPLES}/encoder_block.cpp")
        target_link_libraries(parent PRIVATE tenslet::tenslet)"""
    )
    options = options_of_the_build("TENSLET_(?:CUDA|WGPU)_ROOT")
    options["CMAKE_EXPORT_COMPILE_COMMANDS"] = "ON"
    defines = [f"-D{name}={value}" for name, value in options.items()]
    run("cmake", "-S", folder, "-B", build, "-GNinja", *defines)


@pytest.mark.parametrize("inclusion", INCLUSIONS)
def test_nothing_leaks_into_a_parent_project(inclusion, tmp_path):
    build = tmp_path / "build"
    configure_parent(inclusion, tmp_path, build)
    commands = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    (command,) = [entry["command"] for entry in commands if "parent.dir" in entry["command"]]
    flags = {word for word in command.split() if word.startswith("-")}
    assert flags <= {f"-I{ROOT}/include", "-std=gnu++20", "-o", "-c"}
    assert "CMAKE_BUILD_TYPE:STRING=\n" in (build / "CMakeCache.txt").read_text(encoding="utf-8")
    assert not [entry for entry in commands if re.search(r"/(tests|cli)/\w+\.cpp", entry["file"])]
    run("cmake", "--install", build, "--prefix", tmp_path / "installed")
    assert not (tmp_path / "installed").exists()


def test_a_parent_project_builds_and_runs(tmp_path):
    with build_folder() as build:
        configure_parent("add_subdirectory", tmp_path, build)
        run("cmake", build, "-DCMAKE_BUILD_TYPE=Release")
        run("cmake", "--build", build, "--target", "parent")
        assert_encoded(run(f"{build}/parent"))


def test_missing_packages_are_named_together(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("fmt", "CURL")]
    done = subprocess.run(["cmake", "-S", ROOT, "-B", tmp_path, *hidden], capture_output=True)
    assert done.returncode != 0
    assert b"sudo apt install libfmt-dev libcurl4-openssl-dev\n" in done.stderr
