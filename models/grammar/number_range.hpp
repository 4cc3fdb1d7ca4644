// The JSON numbers within bounds, digit by digit.
#pragma once

#include <limits>

#include "grammar/rules.hpp"

namespace tenslet::models {

/// Both ends count. A long double holds any double or 64-bit integer.
struct NumberRange {
  long double least = -std::numeric_limits<long double>::infinity();
  long double most = std::numeric_limits<long double>::infinity();
  bool is_integer = false;

  /// These narrow it to what a reader that rounds to doubles also finds within the bound.
  void raise_least(long double bound, bool is_exclusive);
  void lower_most(long double bound, bool is_exclusive);
};

/// They have up to 19 digits before the point and 17 after it, and an exponent only if the range
/// has no bound.
Rule number_rule(Rules& rules, const NumberRange& range);

}  // namespace tenslet::models
