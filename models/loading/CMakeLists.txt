target_sources(tenslet_models PRIVATE
  checkpoint.cpp
  config_fields.cpp
  folder.cpp
  interrupt.cpp
  json.cpp
  loader.cpp
  name_table.cpp
  network.cpp
  registry.cpp
  text_file.cpp)
