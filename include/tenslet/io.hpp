#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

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

/// What is known of a tensor before its elements are.
struct TensorInfo {
  DType dtype = float32;
  Shape shape;
};

using TensorInfos = std::map<std::string, TensorInfo>;

/// Reads what `load` reads, a tensor at a time. Several threads may read at once.
class TENSLET_API SafetensorsReader {
 public:
  /// Checks the header of the file, or of every shard. Throws FileError.
  explicit SafetensorsReader(const std::filesystem::path& path);

  const TensorInfos& tensors() const;
  /// Takes one upload. Throws FileError, also if there is no such tensor.
  Tensor read(const std::string& name, Device device = default_device());

 private:
  struct State;

  std::shared_ptr<State> state_;
};

/// Replaces several files together. Each is written beside its target, as `save` writes one, and
/// none takes its place before `commit`, so a failure until then leaves all the old files whole.
class TENSLET_API FileTransaction {
 public:
  using MakeTensor = std::function<Tensor(const std::string& name)>;

  FileTransaction();

  /// Throws FileError.
  void write(const std::filesystem::path& path, std::string_view bytes);
  /// Writes safetensors, and asks `make` for each tensor in turn, so that only one need exist at a
  /// time. Throws as `save` does, and ArgumentError if a tensor is not what `tensors` says.
  void save(const std::filesystem::path& path, const TensorInfos& tensors, const MakeTensor& make,
            const Metadata& metadata = {});

  /// Renames the files, in the order that they were written. Throws FileError.
  void commit();

 private:
  struct State;

  std::shared_ptr<State> state_;
};

}  // namespace tenslet
