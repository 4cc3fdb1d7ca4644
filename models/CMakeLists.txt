find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(utf8proc REQUIRED IMPORTED_TARGET GLOBAL libutf8proc)

add_library(tenslet_models SHARED)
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

add_subdirectory(engine)
add_subdirectory(families)
add_subdirectory(gguf)
add_subdirectory(grammar)
add_subdirectory(layers)
add_subdirectory(loading)
add_subdirectory(tasks)
add_subdirectory(text)
add_subdirectory(training)
