find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(JPEG REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(audio REQUIRED IMPORTED_TARGET libmpg123 sndfile soxr)
find_package(PNG REQUIRED)

add_executable(tenslet_cli
  audio.cpp
  audio_decoder.cpp
  bench.cpp
  bench_server.cpp
  bundle.cpp
  classify.cpp
  demo.cpp
  demo_training.cpp
  devices.cpp
  embed.cpp
  embed_output.cpp
  files.cpp
  finetune.cpp
  generate.cpp
  loss_chart.cpp
  main.cpp
  model_source.cpp
  pictures/jpeg.cpp
  pictures/orientation.cpp
  pictures/picture_file.cpp
  pictures/png.cpp
  progress_bar.cpp
  run_folder.cpp
  status_line.cpp
  terminal.cpp
  texts.cpp
  transcribe.cpp
  transcript_text.cpp)
tenslet_configure(tenslet_cli)
target_include_directories(tenslet_cli PRIVATE .)
set_target_properties(tenslet_cli PROPERTIES OUTPUT_NAME tenslet)
target_link_libraries(tenslet_cli PRIVATE
  tenslet_bench tenslet_hub CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json PkgConfig::utf8proc
  JPEG::JPEG PNG::PNG PkgConfig::audio)
# Optimising the argument parser takes longer than all the parsing that it will ever do.
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS TENSLET_VERSION="${PROJECT_VERSION}")
