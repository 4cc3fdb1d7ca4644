find_package(ZLIB REQUIRED)
target_link_libraries(tenslet_models PRIVATE ${ZLIB_LIBRARIES})
target_include_directories(tenslet_models SYSTEM PRIVATE ${ZLIB_INCLUDE_DIRS})

target_sources(tenslet_models PRIVATE
  alignment.cpp
  batch_decoder.cpp
  cutter.cpp
  generation.cpp
  languages.cpp
  log_mel.cpp
  pauses.cpp
  recordings.cpp
  rules.cpp
  speech_model.cpp
  stream.cpp
  transcriber.cpp
  voice_activity.cpp
  window_decoder.cpp
  window_reader.cpp
  windows.cpp)
