// Cross-attention's keys and values, for a batch of sequences that each attend to an encoder's
// states of their own. Those lie in a slot of a paged cache, so a sequence can take any row of the
// batch and nothing is moved.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "engine/kv_pool.hpp"

namespace tenslet::models {

/// Its functions of tensors may be traced.
class CrossKvCache {
 public:
  using Attend = std::function<Tensor(const Tensor& queries, std::int64_t layer)>;

  /// Each slot holds `length` keys. `slots` is a power of two, as a step's padded rows are.
  CrossKvCache(const DecoderModel& model, std::int64_t length, std::int64_t slots);

  /// Stores `kv` [count, length, keys and values side by side] in the int32 `slots` [count].
  void write(std::int64_t layer, const Tensor& slots, const Tensor& kv) const;
  /// The keys and the values in the int32 `slot` [1], each [1, heads, length, dim].
  std::pair<Tensor, Tensor> read(std::int64_t layer, const Tensor& slot) const;

  /// Says which slot each row of the next steps attends to.
  void load(std::span<const std::int32_t> slots) const;
  /// A BlockContext's `cross_attend`, for a step with one token in each of that many rows.
  Attend attention(std::int64_t rows) const;

 private:
  Tensor pages_of(const Tensor& slots) const;

  KvPool pool_;
  std::int64_t layers_;
  std::int64_t length_;
  std::int64_t slot_pages_;
  /// [slots, layers * 2 * heads * dim]: each slot's last key and value once more.
  Tensor last_;
  /// For each row: its slot, how many keys come before its last, and its pages.
  Tensor rows_;
};

}  // namespace tenslet::models
