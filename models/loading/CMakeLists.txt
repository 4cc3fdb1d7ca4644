target_sources(tenslet_models PRIVATE
  checkpoint.cpp
  config_fields.cpp
  fill.cpp
  folder.cpp
  int8.cpp
  interrupt.cpp
  json.cpp
  layers.cpp
  loader.cpp
  name_table.cpp
  network.cpp
  packed_weights.cpp
  registry.cpp
  rope_fields.cpp
  sentence_files.cpp
  text_file.cpp)
