#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include <tenslet/error.hpp>
#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// Tensors by name.
using NamedTensors = std::map<std::string, Tensor>;

/// The notes that a file keeps beside its tensors.
using Metadata = std::map<std::string, std::string>;

/// The most bytes in the header of a safetensors file, or in an index file.
inline constexpr std::int64_t max_header_bytes = 100'000'000;
/// The deepest that arrays and objects may nest in either. The format itself needs three.
inline constexpr int max_header_depth = 16;

/// Reads a safetensors file, or the shards that an index file lists, which must lie in or below its
/// folder. Everything is checked before anything is uploaded. Each tensor takes one upload, and the
/// host holds one tensor at a time. Throws FileError.
TENSLET_API NamedTensors load(const std::filesystem::path& path, Device device = default_device());

/// The metadata of a safetensors or index file, without reading its tensors. Throws FileError.
TENSLET_API Metadata load_metadata(const std::filesystem::path& path);

/// Writes a safetensors file atomically: after a failure, what was at `path` is still whole. A file
/// that is replaced keeps its permissions, and a symbolic link is followed. Throws FileError, or
/// ArgumentError for an undefined tensor or text that is not UTF-8.
TENSLET_API void save(const std::filesystem::path& path, const NamedTensors& tensors,
                      const Metadata& metadata = {});

}  // namespace tenslet
