# The fuzzer, which needs Clang. Only the sources that read files are compiled again, with coverage
# and sanitizers. All else comes from the libraries of an ordinary build, in TENSLET_BUILD.
cmake_minimum_required(VERSION 3.22)
project(tenslet_fuzz LANGUAGES CXX)

find_package(GTest REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(media REQUIRED IMPORTED_TARGET
  fmt libavcodec libavformat libavutil libjpeg libpng libswresample libtiff-4 zlib)

file(REAL_PATH ../../.. root)
file(GLOB parsers CONFIGURE_DEPENDS
  ${root}/src/io/bounded_json.cpp
  ${root}/src/io/gguf_reader.cpp
  ${root}/src/io/header.cpp
  ${root}/src/io/json_members.cpp
  ${root}/src/io/safetensors.cpp
  ${root}/src/io/file.cpp
  ${root}/onnx/*.cpp
  ${root}/onnx/operators/*.cpp
  ${root}/models/gguf/*.cpp
  ${root}/models/grammar/*.cpp
  ${root}/models/loading/*.cpp
  ${root}/models/text/*.cpp
  ${root}/models/text/jinja/*.cpp
  ${root}/models/engine/*.cpp
  ${root}/models/families/*.cpp
  ${root}/models/layers/*.cpp
  ${root}/models/tasks/*.cpp
  ${root}/models/tasks/transcribe/generation.cpp
  ${root}/models/tasks/transcribe/languages.cpp
  ${root}/models/tasks/transcribe/rules.cpp)
# The codecs are linked in, so linked_codecs.cpp takes the place of the file that loads them.
file(GLOB_RECURSE media_sources CONFIGURE_DEPENDS ${root}/media/*.cpp)
list(FILTER media_sources EXCLUDE REGEX "load_codecs.cpp$")
list(APPEND parsers ${media_sources})
set(targets ../models.cpp ../pictures.cpp ../recordings.cpp ../target.cpp ../tokenizers.cpp
  ../weights.cpp ${root}/tests/models/tiny_gpt2.cpp ${root}/tests/models/tiny_model.cpp
  ${root}/tests/models/tiny_whisper.cpp)
list(APPEND targets ../gguf.cpp ../onnx.cpp linked_codecs.cpp
  ${root}/tests/media/ffmpeg_command.cpp)
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)

add_executable(tenslet_fuzz main.cpp ${parsers} ${targets})
set_source_files_properties(${parsers} PROPERTIES
  COMPILE_OPTIONS "-O1;-gline-tables-only;-fsanitize=fuzzer-no-link;${sanitizers}")
# Clang and GCC give one of fmt's templates different names, so the system's library lacks it.
set_source_files_properties(${root}/src/io/header.cpp PROPERTIES COMPILE_DEFINITIONS FMT_HEADER_ONLY)
target_compile_features(tenslet_fuzz PRIVATE cxx_std_20)
target_compile_definitions(tenslet_fuzz PRIVATE
  _GLIBCXX_ASSERTIONS TENSLET_FUZZ_MEDIA TENSLET_FUZZ_MODELS TENSLET_FUZZ_ONNX)
target_include_directories(tenslet_fuzz PRIVATE
  ${root}/include ${root}/src ${root}/models/include ${root}/models ${root}/media/include
  ${root}/media ${root}/onnx/include ${root}/onnx ${root}/tests)
target_link_options(tenslet_fuzz PRIVATE -fsanitize=fuzzer ${sanitizers})
target_link_libraries(tenslet_fuzz PRIVATE
  ${TENSLET_BUILD}/lib/libtenslet_models.so ${TENSLET_BUILD}/lib/libtenslet.so
  GTest::gtest PkgConfig::pcre2 PkgConfig::utf8proc nlohmann_json::nlohmann_json PkgConfig::media)
