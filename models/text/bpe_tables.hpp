// What a byte-level tokenizer's files say.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <unordered_map>

#include <tenslet/models/checkpoint.hpp>

#include "text/trie.hpp"

namespace tenslet::models {

struct BpeTables {
  struct Merge {
    /// Merges of lower rank are made first.
    std::int32_t rank;
    std::int32_t result;
  };

  static std::uint64_t pair(std::int32_t left, std::int32_t right) {
    return static_cast<std::uint64_t>(left) << 32 | static_cast<std::uint32_t>(right);
  }

  std::array<std::int32_t, 256> byte_ids{};
  std::unordered_map<std::uint64_t, Merge> merges;
  Trie<std::int32_t> added;
  /// What each id decodes to. A special token has no entry.
  std::unordered_map<std::int32_t, std::string> bytes;
  std::int64_t size = 0;
  bool add_prefix_space = false;
};

BpeTables read_bpe_tables(const Checkpoint& checkpoint);

}  // namespace tenslet::models
