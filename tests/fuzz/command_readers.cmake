# The command's readers of pictures and audio, which are in no library, and what they link.
find_package(fmt REQUIRED)
find_package(JPEG REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(PNG REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(audio REQUIRED IMPORTED_TARGET libmpg123 sndfile soxr)

file(REAL_PATH ${CMAKE_CURRENT_LIST_DIR}/../../cli cli)
file(GLOB command_readers CONFIGURE_DEPENDS ${cli}/audio*.cpp ${cli}/files.cpp ${cli}/pictures/*.cpp)
set(command_reader_libraries fmt::fmt JPEG::JPEG PkgConfig::audio PNG::PNG ZLIB::ZLIB)
