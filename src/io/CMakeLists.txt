find_package(nlohmann_json REQUIRED)

target_sources(tenslet_objects PRIVATE bounded_json.cpp bundle.cpp file.cpp gguf_reader.cpp
  gguf_writer.cpp header.cpp json_members.cpp profile.cpp safetensors.cpp write_file.cpp)
target_link_libraries(tenslet_objects PRIVATE nlohmann_json::nlohmann_json)
