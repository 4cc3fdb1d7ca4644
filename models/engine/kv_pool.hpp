// The device memory of a paged KV cache.
#pragma once

#include <cstdint>
#include <vector>

#include <tenslet/models/engine.hpp>

#include "engine/decoder_model.hpp"

namespace tenslet::models {

inline constexpr std::int64_t page_size = Engine::page_size;
/// Padding writes here. The pages of sequences count from one.
inline constexpr std::int32_t scratch_page = 0;

constexpr std::int64_t round_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit * unit;
}

constexpr std::int64_t pages_for(std::int64_t tokens) {
  return round_up(tokens, page_size) / page_size;
}

class KvPool {
 public:
  /// It starts with no pages.
  KvPool(const DecoderModel& model, DType dtype);

  /// The scratch page does not count.
  std::int64_t pages() const { return pages_; }
  /// Of all layers' keys and values.
  std::int64_t page_bytes() const;
  /// The keys of each layer and then their values, each [1 + pages, kv_heads, page size, head_dim].
  const std::vector<Tensor>& tensors() const { return tensors_; }

  /// How many pages to grow to when `needed` are. Each size needs plans of its own, so there are
  /// few of them.
  std::int64_t size_for(std::int64_t needed) const;
  /// How many pages the device has room for beside a step's temporaries, if it tells.
  std::int64_t affordable_pages() const;

  /// Keeps what the pages hold, as it also does if it throws OutOfMemoryError.
  void grow(std::int64_t pages);
  void clear();

 private:
  Tensor grown(const Tensor& old, std::int64_t pages) const;

  std::int64_t kv_heads_;
  std::int64_t head_dim_;
  DType dtype_;
  Device device_;
  std::int64_t pages_ = 0;
  std::vector<Tensor> tensors_;
};

}  // namespace tenslet::models
