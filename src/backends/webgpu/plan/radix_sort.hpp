#pragma once

#include <cstdint>

#include "backends/common/sort.hpp"
#include "backends/webgpu/plan/planning.hpp"

namespace tenslet::webgpu {

/// A stable sort of entries, each a u32 key and a u32 value, in rows of equal length. It owns the
/// scratch memory that they lie in, each list of which must fit a binding.
class RadixSort {
 public:
  RadixSort(std::int64_t rows, std::int64_t length, const Planning& planning);

  /// Gives a space the lists "keys" and "values", where they lie now. Sorting moves them.
  void add_lists(Space& space) const;
  /// Sorts by the keys' low `bits`.
  void add_passes(int bits);

 private:
  struct Lists {
    View keys;
    View values;
  };

  Lists reserve_lists() const;

  const Planning& planning_;
  common::RadixGeometry geometry_;
  Lists current_;
  Lists spare_;
  View counts_;
};

}  // namespace tenslet::webgpu
