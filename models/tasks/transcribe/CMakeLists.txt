target_sources(tenslet_models PRIVATE
  generation.cpp
  languages.cpp
  log_mel.cpp
  rules.cpp
  stream.cpp
  transcriber.cpp
  windows.cpp)
