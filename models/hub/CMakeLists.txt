find_package(CURL 7.62 REQUIRED)

# A library of its own, so that only the programs which download need libcurl.
add_library(tenslet_hub SHARED cache.cpp http.cpp options.cpp repository.cpp retry.cpp
  ../loading/json.cpp ../loading/text_file.cpp)
add_library(tenslet::hub ALIAS tenslet_hub)
tenslet_configure(tenslet_hub)
tenslet_export_only_api(tenslet_hub)
set_target_properties(tenslet_hub PROPERTIES EXPORT_NAME hub)
target_include_directories(tenslet_hub
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ..)
target_compile_definitions(tenslet_hub PRIVATE TENSLET_VERSION="${PROJECT_VERSION}")
target_link_libraries(tenslet_hub
  PUBLIC tenslet_models
  PRIVATE CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json PkgConfig::utf8proc)
