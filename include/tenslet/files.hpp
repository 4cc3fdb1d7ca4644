#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include <tenslet/export.hpp>

namespace tenslet {

/// Writes any file as `save` writes one: after a failure, what was at `path` is still whole. A file
/// that is replaced keeps its permissions, and a symbolic link is followed. Throws FileError.
TENSLET_API void write_file(const std::filesystem::path& path, std::string_view bytes);

struct JsonLimits {
  /// The deepest that lists and objects may nest.
  int depth = 64;
  /// The most values in all. A parser's tree takes up to 80 bytes for each byte of its text.
  std::int64_t values = INT64_MAX;
  /// The most in one object. A parser that keeps their order compares each key with all before it.
  std::int64_t members = INT64_MAX;
};

/// Readies a stranger's JSON for a parser, which then takes bounded stack and memory whether or not
/// the text is valid. Throws a FileError about `file` if it is past a limit.
TENSLET_API std::string bounded_json(std::string text, std::string_view file,
                                     const JsonLimits& limits);

}  // namespace tenslet
