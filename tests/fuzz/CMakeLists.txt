# The tiny models of the models' tests are the seeds. The targets for pictures and audio are part of
# the media's tests, and libfuzzer/ is a project of its own.
find_package(CURL REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
include(command_readers.cmake)

tenslet_test(fuzz_tests
  SOURCES
    fuzz_test.cpp
    gguf.cpp
    models.cpp
    requests.cpp
    target.cpp
    tokenizers.cpp
    training.cpp
    weights.cpp
    ../models/tiny_gpt2.cpp
    ../models/tiny_model.cpp
    ../models/tiny_whisper.cpp
    ${command_readers}
  LIBRARIES
    tenslet_server CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json PkgConfig::utf8proc
    ${CMAKE_DL_LIBS})
target_include_directories(fuzz_tests PRIVATE
  ${command_folder} ${PROJECT_SOURCE_DIR}/media ${PROJECT_SOURCE_DIR}/media/include)
target_compile_definitions(fuzz_tests PRIVATE TENSLET_FUZZ_MODELS)
if(TENSLET_ONNX)
  target_sources(fuzz_tests PRIVATE onnx.cpp onnx_operators.cpp)
  target_link_libraries(fuzz_tests PRIVATE tenslet_onnx)
  target_compile_definitions(fuzz_tests PRIVATE TENSLET_FUZZ_ONNX)
endif()
