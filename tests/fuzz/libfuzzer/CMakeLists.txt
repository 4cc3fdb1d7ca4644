# The fuzzer, which needs Clang. What reads files and requests is compiled again, with coverage and
# sanitizers. The rest of the core library comes from an ordinary build, in TENSLET_BUILD.
cmake_minimum_required(VERSION 3.22)
project(tenslet_fuzz LANGUAGES CXX)

find_package(CURL REQUIRED)
find_package(GTest REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET libutf8proc)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(pcre2 REQUIRED IMPORTED_TARGET libpcre2-8)
pkg_check_modules(media REQUIRED IMPORTED_TARGET
  fmt libavcodec libavformat libavutil libjpeg libpng libswresample libtiff-4 zlib)

file(REAL_PATH ../../.. root)
include(../command_readers.cmake)
file(GLOB parsers CONFIGURE_DEPENDS
  ${TENSLET_BUILD}/server/embedded_page.cpp
  ${root}/src/io/bounded_json.cpp
  ${root}/src/io/gguf_reader.cpp
  ${root}/src/io/header.cpp
  ${root}/src/io/json_members.cpp
  ${root}/src/io/file.cpp)
file(GLOB_RECURSE libraries CONFIGURE_DEPENDS
  ${root}/media/*.cpp ${root}/models/*.cpp ${root}/onnx/*.cpp ${root}/server/*.cpp)
# The codecs are linked in, so linked_codecs.cpp takes the place of the file that loads them.
list(FILTER libraries EXCLUDE REGEX "load_codecs.cpp$")
set(sanitizers -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)

add_library(parsers OBJECT ${parsers} ${libraries} ${command_readers})
target_compile_options(parsers PRIVATE
  -O1 -gline-tables-only -fsanitize=fuzzer-no-link ${sanitizers} -fpch-instantiate-templates)
target_precompile_headers(parsers PRIVATE ${root}/tools/precompiled.hpp)
# Clang and GCC give one of fmt's templates different names, so the system's library lacks it.
set_source_files_properties(${root}/src/io/header.cpp PROPERTIES
  COMPILE_DEFINITIONS FMT_HEADER_ONLY SKIP_PRECOMPILE_HEADERS ON)
target_compile_features(parsers PUBLIC cxx_std_20)
target_compile_definitions(parsers PUBLIC _GLIBCXX_ASSERTIONS)
target_include_directories(parsers PUBLIC
  ${root}/include ${root}/src ${root}/models/include ${root}/models ${root}/media/include
  ${root}/media ${root}/onnx/include ${root}/onnx ${root}/server/include ${root}/server ${root}/cli)
target_link_libraries(parsers PUBLIC ${TENSLET_BUILD}/lib/libtenslet.so
  PkgConfig::pcre2 PkgConfig::utf8proc nlohmann_json::nlohmann_json PkgConfig::media)

file(GLOB targets CONFIGURE_DEPENDS ../*.cpp)
list(FILTER targets EXCLUDE REGEX "_test.cpp$")
add_executable(tenslet_fuzz main.cpp linked_codecs.cpp ${targets}
  ${root}/tests/media/ffmpeg_command.cpp ${root}/tests/models/tiny_gpt2.cpp
  ${root}/tests/models/tiny_model.cpp ${root}/tests/models/tiny_whisper.cpp)
target_compile_definitions(tenslet_fuzz PRIVATE
  TENSLET_FUZZ_COVERAGE TENSLET_FUZZ_MEDIA TENSLET_FUZZ_MODELS TENSLET_FUZZ_ONNX)
target_include_directories(tenslet_fuzz PRIVATE ${root}/tests)
target_link_options(tenslet_fuzz PRIVATE -fsanitize=fuzzer ${sanitizers})
target_link_libraries(tenslet_fuzz PRIVATE
  parsers CURL::libcurl GTest::gtest PkgConfig::microhttpd)
