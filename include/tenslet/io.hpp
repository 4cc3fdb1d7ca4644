#pragma once

#include <filesystem>
#include <map>
#include <string>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// Tensors by name.
using NamedTensors = std::map<std::string, Tensor>;

/// Reads a safetensors file, or the shards that an index file lists. Throws FileError.
TENSLET_API NamedTensors load(const std::filesystem::path& path, Device device = default_device());

/// Writes a safetensors file atomically: after a failure, what was at `path` is still whole.
/// Throws FileError.
TENSLET_API void save(const std::filesystem::path& path, const NamedTensors& tensors,
                      const std::map<std::string, std::string>& metadata = {});

}  // namespace tenslet
