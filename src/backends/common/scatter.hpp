// Scatter without float atomics, as both GPU back ends do it: a radix sort of the source's rows by
// index, then a segmented sum of each run of equal indices, through a tree of partial sums.
#pragma once

#include <bit>
#include <cstdint>

namespace tenslet::common {

struct ScatterGeometry {
  /// Each node of the tree sums 2^fan_bits of the level below. The kernels and the shaders have
  /// this as a constant of their own.
  static constexpr int fan_bits = 4;

  /// The tree grows until no run can have more nodes than this at its top.
  static constexpr std::int64_t max_top_nodes = 64;

  /// For `batches` scatters, each of `rows` rows into `size`.
  ScatterGeometry(std::int64_t batches, std::int64_t rows, std::int64_t size)
      : entries(batches * rows),
        index_bits(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size)))) {
    while (rows >> top_level * fan_bits > max_top_nodes) tree_nodes += nodes_at(++top_level);
  }

  std::int64_t nodes_at(int level) const { return entries >> level * fan_bits; }

  /// The source's rows, over all batches.
  std::int64_t entries;
  /// Enough for `size` itself, which is the key of an index out of range.
  int index_bits;
  /// The entries are level 0.
  int top_level = 0;
  std::int64_t tree_nodes = 0;
};

}  // namespace tenslet::common
