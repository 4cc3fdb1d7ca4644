find_package(nlohmann_json REQUIRED)

add_executable(tenslet_probe probe.cpp)
tenslet_configure(tenslet_probe)
target_compile_options(tenslet_probe PRIVATE -O0)
target_link_libraries(tenslet_probe PRIVATE tenslet_models nlohmann_json::nlohmann_json)
