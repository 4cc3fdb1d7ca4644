// Sort as both GPU back ends do it. An entry is an element's key and its position, so no two in a
// row are equal, and any way of ordering them is stable.
//
// A row that one block can hold goes through a bitonic network. The first few of a long row come
// from a tournament. Any other row takes a radix sort.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "base/arithmetic.hpp"

namespace tenslet::common {

/// A stable radix sort of each row, least significant digit first. A block has a thread for each
/// value of a digit, and its own range of one row.
struct RadixGeometry {
  /// The kernels and the shaders have this as a constant of their own.
  static constexpr int digit_bits = 8;
  static constexpr int digit_values = 1 << digit_bits;

  /// A range is whole tiles. There are at most `max_blocks` in all, or else one for each row.
  RadixGeometry(std::int64_t row_count, std::int64_t row_length, std::int64_t tile,
                std::int64_t max_blocks)
      : rows(row_count),
        length(row_length),
        share(round_up(ceil_div(length, std::max<std::int64_t>(1, max_blocks / rows)), tile)),
        blocks(ceil_div(length, share)) {}

  std::int64_t rows;
  std::int64_t length;
  /// The length of a block's range.
  std::int64_t share;
  /// In each row.
  std::int64_t blocks;
};

/// Top-k in one pass over the row. Level 0 is the row, and slot s of each further level holds the
/// first of `fan` entries in the level below: those whose slot is s, modulo this level's length.
/// The first k entries of a level all lie under the first k of the next. So going back down, no
/// level has more than k * fan candidates, whatever the data.
class Tournament {
 public:
  /// If one pays, where a block can sort `capacity` entries.
  static std::optional<Tournament> choose(std::int64_t length, std::int64_t kept,
                                          std::int64_t capacity) {
    const std::int64_t widest = std::min(capacity / kept, max_fan);
    const bool prunes = length > capacity || (length > min_length && length >= 16 * kept);
    if (widest < min_fan || !prunes) return std::nullopt;
    return Tournament(length, kept, widest);
  }

  int top_level() const { return top_level_; }
  std::int64_t fan() const { return fan_; }

  /// Above level 0, each length is `fan` times the next. So an entry's slot in any level is its
  /// position modulo that level's length.
  std::int64_t length_at(int level) const {
    if (level == 0) return length_;
    return ceil_div(length_, power(fan_, top_level_)) * power(fan_, top_level_ - level);
  }

 private:
  static constexpr std::int64_t min_fan = 4;
  /// One thread goes through the entries under a slot.
  static constexpr std::int64_t max_fan = 128;
  /// Up to this, one launch that sorts the row is no slower than three.
  static constexpr std::int64_t min_length = 512;

  /// The fewest levels, and then the least fan, so that the top is as short as the candidates are.
  Tournament(std::int64_t length, std::int64_t kept, std::int64_t widest) : length_(length) {
    while (kept * power(widest, top_level_ + 1) < length) ++top_level_;
    while (kept * power(fan_, top_level_ + 1) < length) ++fan_;
  }

  static std::int64_t power(std::int64_t base, int exponent) {
    return exponent == 0 ? 1 : base * power(base, exponent - 1);
  }

  std::int64_t length_;
  int top_level_ = 1;
  std::int64_t fan_ = min_fan;
};

}  // namespace tenslet::common
