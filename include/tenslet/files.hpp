#pragma once

#include <filesystem>
#include <string_view>

#include <tenslet/export.hpp>

namespace tenslet {

/// Writes any file as `save` writes one: after a failure, what was at `path` is still whole. A file
/// that is replaced keeps its permissions, and a symbolic link is followed. Throws FileError.
TENSLET_API void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tenslet
