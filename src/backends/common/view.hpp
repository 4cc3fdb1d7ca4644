// Operands as the GPU planners see them: a layout, and an address that is known only at launch.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/primitive.hpp"

namespace tenslet::common {

/// An address that is known only at launch.
struct Place {
  enum class Kind : std::uint8_t {
    operand,
    workspace,
    /// The stream's `IndexFault`.
    fault,
    /// No memory at all: an element's address, as if it were a byte, is its value. WebGPU only.
    position,
  };

  Kind kind = Kind::operand;
  /// Counts the inputs, then the outputs.
  int operand = 0;
  std::int64_t offset = 0;

  friend bool operator==(const Place&, const Place&) = default;
};

/// A problem's operand, or scratch memory, together with where it lies.
struct View : ir::Operand {
  Place place;
};

/// A problem's inputs, then its outputs, each with its place.
std::vector<View> views_of(const ir::Problem& problem);

/// The view as unsigned integers of its elements' size, so that one kernel moves all such dtypes.
View as_bits(View view);

/// The same elements with the last two axes exchanged.
View transposed(View view);

/// The same elements with the last axis moved to the front.
View last_axis_first(View view);

/// Keeps [first, last) of one axis.
void narrow(View& view, int axis, std::int64_t first, std::int64_t last);

/// The view with new last axes, of the sizes that `shape` has there, along which it is broadcast.
View broadcast_along_last(View view, const Shape& shape);

/// The views with leading axes added, so that all have the first one's shape.
std::vector<View> broadcast_to_first(std::span<const View> views);

}  // namespace tenslet::common
