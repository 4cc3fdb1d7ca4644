find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(tenslet_cli
  bench.cpp
  bench_server.cpp
  bundle.cpp
  chat.cpp
  ctrl_c.cpp
  classify.cpp
  demo.cpp
  demo_training.cpp
  devices.cpp
  embed.cpp
  files.cpp
  finetune.cpp
  generate.cpp
  generation.cpp
  job.cpp
  job_input.cpp
  line_reader.cpp
  loss_chart.cpp
  main.cpp
  merge.cpp
  message_reader.cpp
  model_source.cpp
  perplexity.cpp
  progress_bar.cpp
  quantize.cpp
  records.cpp
  rerank.cpp
  row_reader.cpp
  run_folder.cpp
  serve.cpp
  similarities.cpp
  spool.cpp
  status_line.cpp
  tag.cpp
  terminal.cpp
  texts.cpp
  throughput.cpp
  vector_file.cpp
  training_data.cpp
  training_run.cpp
  transcribe.cpp
  transcribe_output.cpp
  transcribe_raw.cpp)
tenslet_configure(tenslet_cli)
# It loads the media library only when it reads media, so it takes the headers alone.
target_include_directories(tenslet_cli PRIVATE . ../media ../media/include)
set_target_properties(tenslet_cli PROPERTIES OUTPUT_NAME tenslet)
target_link_libraries(tenslet_cli PRIVATE
  tenslet_bench tenslet_hub tenslet_server CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json
  PkgConfig::utf8proc ${CMAKE_DL_LIBS})
if(TENSLET_MEDIA)
  add_dependencies(tenslet_cli tenslet_media)
endif()
# Optimising the argument parser takes longer than all the parsing that it will ever do.
set_source_files_properties(main.cpp PROPERTIES
  COMPILE_OPTIONS -O0 COMPILE_DEFINITIONS TENSLET_VERSION="${PROJECT_VERSION}")
if(TENSLET_ONNX)
  target_sources(tenslet_cli PRIVATE npy.cpp run.cpp)
  target_link_libraries(tenslet_cli PRIVATE tenslet_onnx)
  set_property(SOURCE main.cpp APPEND PROPERTY COMPILE_DEFINITIONS TENSLET_ONNX)
endif()
