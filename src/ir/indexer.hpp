// Who used an index that was out of range. The error may come long after the call, so it must say.
#pragma once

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

/// A Gather's scalar 0 is one of these. A Scatter is always the gradient of one of the first two.
enum class Indexer : std::uint8_t {
  gather,
  embedding,
  cross_entropy,
  scatter,
  kv_cache,
  index_copy
};

constexpr std::string_view name_of(Indexer indexer) {
  if (indexer == Indexer::gather) return "gather";
  if (indexer == Indexer::embedding) return "embedding";
  if (indexer == Indexer::kv_cache) return "attention_with_kv_cache";
  if (indexer == Indexer::index_copy) return "index_copy";
  return indexer == Indexer::cross_entropy ? "cross_entropy" : "gather or embedding gradient";
}

/// Throws the ArgumentError that every back end gives for it.
[[noreturn]] inline void refuse_index(Indexer indexer, std::int64_t index, std::int64_t size) {
  fail("{}: index {} is out of range for an axis of size {}", name_of(indexer), index, size);
}

}  // namespace tenslet::ir
