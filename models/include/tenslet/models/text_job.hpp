// What the tasks on texts have in common.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <tenslet/device.hpp>
#include <tenslet/dtype.hpp>
#include <tenslet/models/job.hpp>

namespace tenslet::models {

struct TextModelOptions {
  /// As `load` takes it.
  DType dtype = float32;
  Device device = default_device();
  /// The most tokens in one batch, padding included. A text that is longer runs alone. By default
  /// 16,384 on CUDA, 8,192 on WebGPU, and 4,096 on the CPU.
  std::optional<std::int64_t> batch_tokens{};
};

/// What a task made of one text.
template <class Value>
struct TextResult {
  Value value{};
  /// How many the model read, special ones included.
  std::int64_t tokens = 0;
  /// Whether the text had more than the model's `max_length`, so that the rest was not read.
  bool truncated = false;
};

/// A text is rejected if it is not UTF-8, if it has a token that the model lacks, or if its result
/// is not finite. The others still run.
template <class Value>
using TextJob = Job<std::string_view, TextResult<Value>>;

}  // namespace tenslet::models
