find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

add_library(tenslet_models SHARED
  bert/bert.cpp
  bert/embedder.cpp
  bert/head.cpp
  bert/batches.cpp
  checkpoint/checkpoint.cpp
  checkpoint/json.cpp
  checkpoint/text_file.cpp
  checkpoint/weight_sources.cpp
  checkpoint/weights.cpp
  decoding/cached_decoder.cpp
  gpt2/decoder.cpp
  gpt2/gpt2.cpp
  gpt2/sampler.cpp
  gpt2/sequences.cpp
  gpt2/trainer.cpp
  images/classifier.cpp
  images/processor.cpp
  images/resize.cpp
  resnet/architecture.cpp
  resnet/files.cpp
  resnet/resnet.cpp
  text/bpe.cpp
  text/bpe_tables.cpp
  text/normalizer.cpp
  text/tokenizer_files.cpp
  text/tokens.cpp
  text/wordpiece.cpp
  whisper/config.cpp
  whisper/generation.cpp
  whisper/languages.cpp
  whisper/log_mel.cpp
  whisper/rules.cpp
  whisper/stream.cpp
  whisper/transcriber.cpp
  whisper/whisper.cpp
  whisper/windows.cpp)
add_library(tenslet::models ALIAS tenslet_models)
tenslet_configure(tenslet_models)
tenslet_export_only_api(tenslet_models)
set_target_properties(tenslet_models PROPERTIES EXPORT_NAME models)
target_include_directories(tenslet_models
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE .)
target_link_libraries(tenslet_models
  PUBLIC tenslet
  PRIVATE fmt::fmt nlohmann_json::nlohmann_json PkgConfig::utf8proc)

add_subdirectory(hub)
