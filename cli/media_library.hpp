#pragma once

#include "plugin.hpp"

namespace tenslet::cli {

/// Throws UnsupportedError if libtenslet_media.so cannot be loaded.
using media::media_library;

}  // namespace tenslet::cli
