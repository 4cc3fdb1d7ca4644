// Packing sequences into batches of few distinct shapes, since each shape is compiled once.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tenslet::models {

/// Rows of tokens. A row holds one sequence, or several one after the other.
struct Batch {
  struct Place {
    /// Its position in the list of lengths.
    std::int64_t sequence = 0;
    std::int64_t row = 0;
    /// How many sequences, and how many tokens, come before it in its row.
    std::int64_t slot = 0;
    std::int64_t column = 0;
  };

  std::int64_t rows = 0;
  std::int64_t length = 0;
  /// The most sequences in a row.
  std::int64_t slots = 1;
  std::vector<Place> places{};
};

/// Places each sequence once. The lengths are positive. No batch of several rows has more than
/// `budget` tokens, and neither has a row that sequences share. `width` is the model's, and says
/// how much longer rows would cost in attention.
std::vector<Batch> plan_batches(std::span<const std::int64_t> lengths, std::int64_t budget,
                                std::int64_t width);

}  // namespace tenslet::models
