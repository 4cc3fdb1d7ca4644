find_package(CURL 7.70 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

# A library of its own, so that only the programs which download need libcurl.
add_library(tenslet_hub SHARED cache.cpp http.cpp options.cpp repository.cpp retry.cpp
  ../models/loading/json.cpp ../models/loading/text_file.cpp ../models/text/utf8.cpp)
add_library(tenslet::hub ALIAS tenslet_hub)
tenslet_configure(tenslet_hub)
tenslet_export_only_api(tenslet_hub)
set_target_properties(tenslet_hub PROPERTIES EXPORT_NAME hub)
target_include_directories(tenslet_hub
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE ../models)
target_compile_definitions(tenslet_hub PRIVATE TENSLET_VERSION="${PROJECT_VERSION}")
target_link_libraries(tenslet_hub
  PUBLIC tenslet_models
  PRIVATE CURL::libcurl fmt::fmt nlohmann_json::nlohmann_json)
