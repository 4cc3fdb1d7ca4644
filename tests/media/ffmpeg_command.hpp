// Writing media files for tests.
#pragma once

#include <string>
#include <vector>

#include "io/scratch.hpp"

namespace tenslet::testing {

/// Runs the ffmpeg command in `folder`. It is slow to start, so give it several outputs at once.
void ffmpeg(const Scratch& folder, const std::string& arguments);

/// The bytes of a WAV file of floats.
std::string wav_of(const std::vector<float>& interleaved, int rate = 16'000, int channels = 1);

}  // namespace tenslet::testing
