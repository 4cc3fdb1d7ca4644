#pragma once

#include "plugin.hpp"

namespace tenslet::cli {

/// The media library, which is loaded at the first call, so that the other commands need none of
/// it. Throws UnsupportedError if it is absent.
const media::MediaPlugin& media_library();

}  // namespace tenslet::cli
