#include "media_library.hpp"

#include <tenslet/files.hpp>

namespace tenslet::cli {

const media::MediaPlugin& media_library() {
  // It lies beside the core library, of which any function will do.
  static const auto& loaded = media::load_plugin<media::MediaPlugin>(
      reinterpret_cast<const void*>(&write_file), "libtenslet_media.so", "tenslet_media_plugin",
      "reading pictures and audio");
  return loaded;
}

}  // namespace tenslet::cli
