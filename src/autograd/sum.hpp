#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "autograd/record.hpp"
#include "tensor/history.hpp"

namespace tenslet::autograd {

/// The gradient of one base, while its terms arrive. It avoids every pass that it can: a first term
/// is borrowed, kernels write straight into its buffer, and parts that tile the base need no zeros.
/// Many terms of a half are instead summed in float32, and rounded once.
class Sum {
 public:
  explicit Sum(const Edge& edge);

  /// Announces a term. All are announced before the first arrives.
  void expect(const Edge& edge);

  /// Where a kernel may write the edge's term itself, if anywhere. Until `release`, what it returns
  /// counts as unwritten.
  std::optional<Backward::Accumulation> claim(const Edge& edge, bool can_add, bool in_place);
  void release() { is_claimed_ = false; }

  /// Whether `add` could take the term.
  static bool accepts(const Edge& edge, const Tensor& term);

  /// Takes a term as `Backward::add` does.
  void add(const Edge& edge, Tensor term);

  /// Takes a term that is laid out like the base, and that nothing else holds.
  void adopt(const Edge& edge, const Tensor& term);

  /// Counts one term as done, and says whether it was the last.
  bool count_down();

  const Tensor& total() const { return total_; }
  /// The total in a buffer that is laid out like the base, and that nothing else holds.
  const Tensor& own_total();

 private:
  bool is_widened() const { return layout_.dtype != dtype_; }
  Tensor allocate() const;
  bool covers(const std::optional<Part>& part) const;
  bool is_tiled() const;
  Tensor unwritten(const std::optional<Part>& part);
  bool borrow(const std::optional<Part>& part, const Tensor& term);

  /// The buffer's, which is the base's but for the dtype of a widened sum.
  ir::Operand layout_;
  DType dtype_;
  Device device_;
  std::size_t waiting_ = 0;
  /// The expected parts, as long as they might tile the base.
  std::vector<Part> tiles_;
  bool may_tile_ = true;

  Tensor total_;
  bool is_own_ = false;
  bool is_claimed_ = false;
};

/// A part of a tensor that is laid out like the part's base.
Tensor part_of(const Tensor& whole, const std::optional<Part>& part);

/// A new tensor for an edge's gradient: without gaps, and with its axes in the input's order.
Tensor empty_for(const Edge& edge);

}  // namespace tenslet::autograd
