find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.75)

set(page ${CMAKE_CURRENT_BINARY_DIR}/embedded_page.cpp)
tenslet_embed_kernels(${page} ${CMAKE_CURRENT_SOURCE_DIR}/*.html
  HEADER page.hpp TYPE tenslet::server::EmbeddedFile FUNCTION tenslet::server::embedded_files)

# A library of its own, so that only the programs which serve need libmicrohttpd.
add_library(tenslet_server SHARED
  access.cpp
  api/chat.cpp
  api/choice.cpp
  api/completion_request.cpp
  api/completions.cpp
  api/embeddings.cpp
  api/errors.cpp
  api/json.cpp
  api/rerank.cpp
  api/responses.cpp
  api/texts.cpp
  api/transcriptions.cpp
  api/upload.cpp
  http/connections.cpp
  http/descriptor.cpp
  http/http_server.cpp
  http/listener.cpp
  http/message.cpp
  http/multipart.cpp
  metrics.cpp
  page.cpp
  router.cpp
  server.cpp
  workers/generator.cpp
  ${page})
add_library(tenslet::server ALIAS tenslet_server)
tenslet_configure(tenslet_server)
tenslet_export_only_api(tenslet_server)
set_target_properties(tenslet_server PROPERTIES EXPORT_NAME server)
# Its caller says how audio is opened, so of the media library it takes only a header.
target_include_directories(tenslet_server
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  PRIVATE . ../media/include)
target_link_libraries(tenslet_server
  PUBLIC tenslet_models
  PRIVATE PkgConfig::microhttpd PkgConfig::utf8proc fmt::fmt nlohmann_json::nlohmann_json)
