// Who used an index that was out of range. The error may come long after the call, so it must say.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <variant>

#include "base/check.hpp"
#include "ir/primitive.hpp"

namespace tenslet::ir {

/// Whether the primitive can meet an index out of range.
inline bool checks_indices(const Primitive& primitive) {
  return std::holds_alternative<Gather>(primitive) || std::holds_alternative<Scatter>(primitive) ||
         std::holds_alternative<IndexedWrite>(primitive) ||
         std::holds_alternative<Dequantize>(primitive) ||
         std::holds_alternative<CrossEntropy>(primitive) ||
         std::holds_alternative<CachedAttention>(primitive) ||
         std::holds_alternative<Resident>(primitive);
}

/// A Gather's scalar 0 is one of these. A Scatter always reports as `scatter`, and an IndexedWrite
/// as `index_copy`.
enum class Indexer : std::uint8_t {
  gather,
  embedding,
  cross_entropy,
  scatter,
  kv_cache,
  index_copy,
  index_select,
  take_along_dim,
  subscript,
  masked_scatter,
  repeat_interleave,
  flip,
  // These two turn a bad value into a bad index, so that it is reported without a wait.
  multinomial,
  quantile,
};

constexpr std::string_view name_of(Indexer indexer) {
  constexpr std::array names{"gather",
                             "embedding",
                             "cross_entropy",
                             "scatter_add, index_add, or the gradient of a read by index",
                             "attention_with_kv_cache",
                             "scatter, one_hot, index_fill, index_put or index_copy",
                             "index_select",
                             "take_along_dim",
                             "index",
                             "masked_scatter",
                             "repeat_interleave",
                             "flip",
                             "multinomial",
                             "quantile"};
  static_assert(names.size() == static_cast<std::size_t>(Indexer::quantile) + 1);
  return names[static_cast<std::size_t>(indexer)];
}

/// Throws the error that every back end gives for it.
[[noreturn]] inline void refuse_index(Indexer indexer, std::int64_t index, std::int64_t size) {
  require(
      indexer != Indexer::multinomial,
      "multinomial: each row of weights must be finite and not negative, and have one above zero");
  require(indexer != Indexer::quantile,
          "quantile: q must be in [0, 1], but one of its values is not");
  fail<IndexingError>("{}: index {} is out of range for an axis of size {}", name_of(indexer),
                      index, size);
}

}  // namespace tenslet::ir
