// Grouping texts into padded batches of few distinct shapes, since each shape is compiled once.
#pragma once

#include <cstdint>
#include <vector>

namespace tenslet::models {

struct Batch {
  /// The padded shape. Rows past the last text are all padding.
  std::int64_t rows = 0;
  std::int64_t length = 0;
  /// Positions in the list of lengths.
  std::vector<std::int64_t> texts;
};

/// Covers every text once, longest first. No batch is longer than `max_length`, which no text
/// exceeds, and none of several rows has more than `budget` tokens.
std::vector<Batch> plan_batches(const std::vector<std::int64_t>& lengths, std::int64_t max_length,
                                std::int64_t budget);

}  // namespace tenslet::models
