#pragma once

#include <filesystem>
#include <string_view>

namespace tenslet::models {

/// Writes a small file atomically: after a failure, what was at `path` is still whole. Throws
/// FileError.
void replace_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tenslet::models
