// GGUF files, as containers of metadata and tensors. `models::Checkpoint` opens one as a model.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>
#include <tenslet/weight_format.hpp>

namespace tenslet {

/// The most keys in a file, and the most tensors. Its header may have `max_header_bytes`.
inline constexpr std::int64_t max_gguf_entries = 65'536;
/// The most elements in all of its arrays. The largest tokenizers in use have about a million.
inline constexpr std::int64_t max_gguf_elements = 4'000'000;

/// Numbers are widened as they are read, and an array of booleans gives integers. They are written
/// as llama.cpp expects them: an integer as uint32, or in an array as int32, and a real as float32.
using GgufValue = std::variant<bool, std::int64_t, double, std::string, std::vector<std::int64_t>,
                               std::vector<double>, std::vector<std::string>>;
using GgufMetadata = std::map<std::string, GgufValue>;

struct GgufTensorInfo {
  /// float32, float16, bfloat16, or any format but uint4.
  std::variant<DType, WeightFormat> type;
  /// In row-major order, which is the reverse of the file's. A quantized tensor is a matrix.
  Shape shape;
};

using GgufTensorInfos = std::map<std::string, GgufTensorInfo>;

/// Reads one file, of version 2 or 3. Copies share it, and many threads may read at once.
class TENSLET_API GgufReader {
 public:
  /// Reads and checks the whole header, and that the file has every tensor's bytes. Throws
  /// FileError, or an UnsupportedError that names a tensor of another type.
  explicit GgufReader(const std::filesystem::path& path);

  const GgufMetadata& metadata() const;
  const GgufTensorInfos& tensors() const;

  /// `[start:stop]` along a tensor's first axis, on the CPU. A quantized matrix gives its blocks,
  /// as `from_gguf_blocks` takes them. Throws FileError, also if there is no such tensor.
  Tensor read(const std::string& name, std::int64_t start = 0,
              std::int64_t stop = std::numeric_limits<std::int64_t>::max()) const;

 private:
  struct State;

  std::shared_ptr<const State> state_;
};

/// Writes a file atomically, as `save` does. It asks `make` for each tensor in turn, in the form
/// that `GgufReader::read` gives, so only one need exist at a time. Throws FileError, or
/// ArgumentError for what the format cannot hold and for a tensor that is not what `tensors` says.
TENSLET_API void write_gguf(const std::filesystem::path& path, const GgufMetadata& metadata,
                            const GgufTensorInfos& tensors,
                            const std::function<Tensor(const std::string& name)>& make);

}  // namespace tenslet
