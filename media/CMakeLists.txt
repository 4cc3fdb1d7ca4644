find_package(fmt REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)

# What both libraries below hold.
add_library(tenslet_media_common OBJECT input_file.cpp pictures/orientation.cpp pictures/picture.cpp)
tenslet_configure(tenslet_media_common)
target_include_directories(tenslet_media_common PUBLIC . include ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tenslet_media_common PUBLIC fmt::fmt)

add_library(tenslet_media SHARED load_codecs.cpp media.cpp pictures/jpeg.cpp pictures/png.cpp)
add_library(tenslet::media ALIAS tenslet_media)
tenslet_configure(tenslet_media)
tenslet_export_only_api(tenslet_media)
set_target_properties(tenslet_media PROPERTIES EXPORT_NAME media)
# Of the core it uses only the headers of the errors.
target_include_directories(tenslet_media PUBLIC
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tenslet_media PRIVATE
  tenslet_media_common JPEG::JPEG PNG::PNG ${CMAKE_DL_LIBS})

if(TENSLET_FFMPEG)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(codecs REQUIRED IMPORTED_TARGET
    libavcodec libavformat libavutil libswresample libtiff-4)
  # Nothing links it: the media library loads it for the formats that need it.
  add_library(tenslet_codecs MODULE
    codecs/audio.cpp
    codecs/containers.cpp
    codecs/decoders.cpp
    codecs/demuxer.cpp
    codecs/ffmpeg.cpp
    codecs/pictures.cpp
    codecs/signal.cpp
    codecs/tiff.cpp)
  tenslet_configure(tenslet_codecs)
  tenslet_export_only_api(tenslet_codecs)
  target_link_libraries(tenslet_codecs PRIVATE tenslet_media_common PkgConfig::codecs)
  add_dependencies(tenslet_media tenslet_codecs)
endif()
