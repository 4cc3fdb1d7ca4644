// What variances, norms and products share: each reduces a formula, and keeps the reduced axes
// until its gradient is recorded, so that all that it saves broadcasts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "autograd/record.hpp"
#include "ops/formula.hpp"

namespace tenslet::ops {

/// The axes of one shape that an operation reduces.
class Reducer {
 public:
  Reducer(std::string_view operation, const Axes& axes, const Shape& shape);

  std::string_view operation() const { return operation_; }
  const Dims& axes() const { return axes_; }
  /// The elements that make each result.
  std::int64_t count() const { return count_; }

  /// As float32, with the reduced axes kept. Of nothing, the greatest and the least are zero.
  Tensor reduce(ir::Reduce::Kind kind, Term term) const;
  Tensor sum(Term term) const { return reduce(ir::Reduce::Kind::sum, term); }

  /// A view of such a result, without those axes unless they are to be kept.
  Tensor finish(Tensor result, bool keepdims) const;

 private:
  std::string_view operation_;
  Dims axes_;
  std::int64_t count_ = 1;
};

/// What to divide elements by so that their powers stay in range, given their extreme magnitude.
/// It is finite and positive, unless that is NaN.
Term unit_for_powers(Term extreme);
/// The same for squares. It is one wherever that will do, since dividing by it then rounds nothing.
Term unit_for_squares(Term largest);

/// Gives an input the gradient `term`, whose operands broadcast to `whole`. What the input was
/// broadcast along is summed in the same pass.
void add_term(autograd::Backward& backward, std::size_t input, const Shape& input_shape,
              const Shape& whole, Term term);

}  // namespace tenslet::ops
