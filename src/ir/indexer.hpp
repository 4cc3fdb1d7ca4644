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

/// Scalar 0 of a Gather, a Scatter or an IndexedWrite is one of these.
enum class Indexer : std::uint8_t {
  gather,
  embedding,
  cross_entropy,
  gradient,
  kv_cache,
  index_copy,
  index_fill,
  index_put,
  one_hot,
  scatter,
  scatter_add,
  scatter_reduce,
  index_add,
  bincount,
  index_select,
  take_along_dim,
  subscript,
  masked_scatter,
  repeat_interleave,
  flip,
  nll_loss,
  // These two turn a bad value into a bad index, so that it is reported without a wait.
  multinomial,
  quantile,
};

inline constexpr std::array indexer_names{"gather",
                                          "embedding",
                                          "cross_entropy",
                                          "the gradient of an operation with indices",
                                          "attention_with_kv_cache",
                                          "index_copy",
                                          "index_fill",
                                          "index_put",
                                          "one_hot",
                                          "scatter",
                                          "scatter_add",
                                          "scatter_reduce",
                                          "index_add",
                                          "bincount",
                                          "index_select",
                                          "take_along_dim",
                                          "index",
                                          "masked_scatter",
                                          "repeat_interleave",
                                          "flip",
                                          "nll_loss",
                                          "multinomial",
                                          "quantile"};
static_assert(indexer_names.size() == static_cast<std::size_t>(Indexer::quantile) + 1);

constexpr std::string_view name_of(Indexer indexer) {
  return indexer_names[static_cast<std::size_t>(indexer)];
}

/// By the name of an operation, or of its form in place. Any other name is a gradient's.
constexpr Indexer indexer_of(std::string_view operation) {
  if (operation.ends_with('_')) operation.remove_suffix(1);
  for (std::size_t at = 0; at < indexer_names.size(); ++at) {
    if (operation == indexer_names[at]) return static_cast<Indexer>(at);
  }
  return Indexer::gradient;
}

/// The scalars of a launch that reports under the operation's name.
constexpr std::array<Word, 1> indexer_scalars(std::string_view operation) {
  return {static_cast<Word>(indexer_of(operation))};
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
