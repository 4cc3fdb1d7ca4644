// What a case feeds to an operation: a shape and dtype, a layout in memory, and values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <vector>

#include "cases/reference/array.hpp"

namespace tenslet::cases {

inline constexpr double infinity = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

/// Where a view's elements lie in its buffer. An axis with a stride of zero is broadcast.
struct Layout {
  std::string name;
  std::function<Strides(const Shape&)> strides;
  /// Elements past an aligned address.
  std::int64_t offset = 0;
};

/// Row-major.
Layout dense();
/// Row-major, one element past an aligned address.
Layout shifted();
/// Rows a multiple of 16 elements apart, with a gap after each.
Layout padded();
/// Rows an odd number of elements apart, from a misaligned start.
Layout odd_pitch();
/// Every third element of every other row.
Layout stepped();
/// All axes in reverse order.
Layout column_major();
/// `layout`, with two axes changing places in memory.
Layout transposed(const Layout& layout = dense(), int a = -2, int b = -1);
/// Row-major, with a stride of zero along one axis.
Layout repeated(int axis);
/// One of each kind above, for arrays of two axes or more.
std::vector<Layout> every_layout();

/// An element that needs a value. Rows run along the last axis, and are counted across the others.
struct Place {
  std::int64_t row;
  std::int64_t column;
  std::int64_t columns;
  std::uint64_t seed;

  /// Uniform in [0, 1), and fixed by the place.
  double random() const;
};

using Values = std::function<double(const Place&)>;

/// Magnitudes in [scale / 2, scale] with random signs, so that no term of a sum is negligible.
Values units(double scale = 1);
Values uniform(double low, double high);
/// Magnitudes spread evenly over the binary exponents from `least` to `most`, with random signs.
Values magnitudes(int least, int most);
/// Integers in [low, high].
Values integers(std::int64_t low, std::int64_t high);
/// Integers from -3 to 3 but zero, whose sums and products are exact.
Values whole_units();
Values constant(double value);
/// These values in row-major order, over and over.
Values listed(std::vector<double> values);
/// The same, from a start that changes with the seed.
Values cycled(std::vector<double> values);
/// `values`, with one element of each row set to `peak`: the last, the first, or any, in turn.
Values peaked(Values values, double peak);
/// `values`, with about `fraction` of them set to `value`.
Values sprinkled(Values values, double value, double fraction);
/// `values`, doubled in the first and last of every `count` rows. Keys made so weigh heavily with
/// some query, however many others there are.
Values heavy_ends(Values values, std::int64_t count);
/// Each row, or column, is one of a few, drawn at random. The reference multiplies those alone.
Values few_rows(Values values);
Values few_columns(Values values);

struct Input {
  Shape shape;
  DType dtype = float32;
  Layout layout = dense();
  /// By default `units` for floats, small integers, or tosses of a coin.
  Values values{};
  /// Whether the case writes into it. Otherwise it must come out as it went in.
  bool is_written = false;
};

/// "bfloat16[3, 5] padded".
std::string to_string(const Input& input);

/// Every byte outside a view is this, which makes a NaN of each float dtype.
inline constexpr std::byte poison{0xFF};

/// An input made real: for the reference, and as the buffer that a device receives.
struct Sample {
  Sample(const Input& input, std::uint64_t seed);

  reference::Array array;
  Strides strides;
  /// The view's first element, in `buffer`.
  std::int64_t offset;
  std::vector<std::byte> buffer;
};

}  // namespace tenslet::cases
