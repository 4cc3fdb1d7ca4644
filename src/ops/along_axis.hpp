// What sorting, scans, searches and draws share.
#pragma once

#include <cstdint>
#include <string_view>

#include <tenslet/sorting.hpp>

#include "ir/indexer.hpp"

namespace tenslet::ops {

/// Counts `axis` from the front, and takes a 0-d x for a vector. Throws unless x is arithmetic, and
/// int32 can count along that axis.
int checked_length(std::string_view operation, const Tensor& x, int axis);

// These two run the primitives. They record no gradient, and `axis` is checked.

/// The first `kept` elements in order, of an x that has an axis.
ValuesAndIndices sort_along(std::string_view operation, const Tensor& x, int axis,
                            std::int64_t kept, bool descending = false);
Tensor scan_along(std::string_view operation, const ir::Scan& scan, const Tensor& x, int axis,
                  DType dtype);

/// Records that `chosen.values` are x's elements at `chosen.indices`, and returns them. All three
/// have one rank. Indices that cannot repeat spare the gradient a sort.
ValuesAndIndices with_selection_gradient(std::string_view operation, const Tensor& x, int axis,
                                         ValuesAndIndices chosen, bool may_repeat = false);

/// A copy of x, in whose making the device checks the bool `is_valid`, of x's shape. Where that is
/// false the copy is zero, and there is a fault of `indexer`.
Tensor validated(ir::Indexer indexer, const Tensor& x, const Tensor& is_valid);

}  // namespace tenslet::ops
