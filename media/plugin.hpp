// Libraries that are loaded at their first use, so that a program starts without them and without
// their dependencies. Each exports one table of functions.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include <tenslet/error.hpp>
#include <tenslet/files.hpp>
#include <tenslet/media.hpp>

namespace tenslet::media {

/// Two of the largest pictures, or forty of a phone's usual 12 million pixels.
inline constexpr std::int64_t max_pixels_in_flight = 2 * max_picture_pixels;

/// What libtenslet_media.so exports as `tenslet_media_plugin`, for the command and for Python.
struct MediaPlugin {
  /// As `read_picture`, but waits while its other results hold too many of `max_pixels_in_flight`.
  /// So a thread must let go of one before it asks for the next.
  std::shared_ptr<const Bitmap> (*read_picture_in_budget)(const std::filesystem::path& path);
  decltype(&media::open_audio) open_audio;
};

/// Loads `file` from the folder of the library that holds the address `neighbour`, for good. Throws
/// an UnsupportedError that starts with `purpose`.
template <class Table>
const Table& load_plugin(const void* neighbour, const char* file, const char* symbol,
                         const std::string& purpose) {
  Dl_info library{};
  const std::filesystem::path path =
      dladdr(neighbour, &library) != 0
          ? std::filesystem::path(library.dli_fname).replace_filename(file)
          : file;
  void* handle = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
  const void* table = handle == nullptr ? nullptr : dlsym(handle, symbol);
  if (table == nullptr) {
    throw UnsupportedError(purpose + " needs " + file + ", which cannot be loaded: " + dlerror());
  }
  return *static_cast<const Table*>(table);
}

/// Loads the media library at the first call, so that whoever reads no media needs none of it.
inline const MediaPlugin& media_library() {
  // It lies beside the core library, of which any function will do.
  static const auto& loaded =
      load_plugin<MediaPlugin>(reinterpret_cast<const void*>(&write_file), "libtenslet_media.so",
                               "tenslet_media_plugin", "reading pictures and audio");
  return loaded;
}

}  // namespace tenslet::media
