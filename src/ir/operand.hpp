#pragma once

#include <cstdint>
#include <span>

#include <tenslet/dtype.hpp>
#include <tenslet/shape.hpp>

namespace tenslet::ir {

/// The widest alignment that any kernel gains from.
inline constexpr int max_alignment = 16;

/// All that a kernel may be chosen by: a view without its address.
struct Operand {
  DType dtype = float32;
  Shape shape;
  /// Zero along a broadcast axis. Anything at all along an axis of size one.
  Strides strides;
  /// The largest power of two, up to `max_alignment`, that divides the first element's address.
  int alignment = max_alignment;

  int rank() const { return shape.size(); }
  /// Bytes from the start of the first element to the end of the last. Zero if there are none.
  std::int64_t extent_bytes() const;

  friend bool operator==(const Operand&, const Operand&) = default;
};

/// Rewrites axes [first, last), whose sizes all the operands share, as few axes as possible: drops
/// those of size one, and merges neighbours that every operand steps through evenly. Row-major
/// order is kept. Returns how many of them remain, which may be none.
int merge_axes(std::span<Operand> operands, int first, int last);

}  // namespace tenslet::ir
