// The host's side of kernels/sort.cuh.
#pragma once

#include <cstdint>
#include <string>

#include "backends/common/sort.hpp"
#include "backends/cuda/plan/families.hpp"

namespace tenslet::cuda {

/// Owns the scratch memory of a radix sort, and adds its passes.
class RadixSort {
 public:
  struct Tiling {
    /// The entries that a thread holds at once.
    int items;
    /// Over all the rows.
    std::int64_t max_blocks;
    /// Whether a launch may be spent on adding up the counts of a row that has many blocks.
    bool scans_counts;
    int resident_blocks = 1;
  };

  /// An entry that `is_wide` has two 64-bit words, and otherwise two of 32 bits.
  RadixSort(const Planning& planning, std::int64_t rows, std::int64_t length, bool is_wide,
            const Tiling& tiling);

  /// The `SortPass` that its kernels take.
  std::string pass_type() const;
  /// The two steps of a pass whose entries lie in scratch memory both before and after.
  Step count_step() const { return plain_step("sort_count", "CountDigits"); }
  Step place_step() const { return plain_step("sort_place", "PlaceEntries"); }

  /// Sorts by the next digit. The steps' parameters lack only a `SortPass` at their end.
  void add_pass(Step count, Step place);
  int sorted_bits() const { return sorted_bits_; }
  /// Where the last pass has left the entries.
  const Place& entries() const { return from_; }

 private:
  Step plain_step(const char* name, const char* kernel) const;
  Place reserve_entries() const;
  void add_step(Step step, const View& counts) const;

  const Planning& planning_;
  Tiling tiling_;
  common::RadixGeometry geometry_;
  bool is_wide_;
  bool scans_counts_;
  Place from_;
  Place to_;
  View counts_;
  /// The same as `counts_`, unless they are scanned.
  View scanned_counts_;
  int sorted_bits_ = 0;
};

}  // namespace tenslet::cuda
