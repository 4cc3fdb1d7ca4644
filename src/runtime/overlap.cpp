// Two elements coincide when a linear equation in their indices has a solution within the bounds.
// That is NP-hard in general, so a search with a budget looks for one.
#include "runtime/overlap.hpp"

#include <algorithm>
#include <numeric>
#include <vector>

namespace tenslet::runtime {
namespace {

/// `step` times any count from zero to `most`.
struct Term {
  std::int64_t step;
  std::int64_t most;
};

class Search {
 public:
  explicit Search(std::vector<Term> terms) {
    std::ranges::sort(terms, {}, &Term::step);
    for (const Term& term : terms) add(term);
  }

  /// False only if the terms certainly cannot add up to `target`.
  bool may_reach(std::int64_t target) { return may_reach(target, levels_.size()); }

 private:
  struct Level {
    Term term;
    /// The largest sum, and a divisor of every sum, of this term and the smaller ones.
    std::int64_t reach;
    std::int64_t divisor;
  };

  void add(Term term) {
    if (term.step == 0 || term.most == 0) return;
    const Level below = levels_.empty() ? Level{} : levels_.back();
    const std::int64_t reach = below.reach + term.step * term.most;
    // Two terms act as one if the smaller fills the gaps between the larger's steps.
    if (!levels_.empty() && term.step % below.term.step == 0 &&
        term.step / below.term.step <= below.term.most + 1) {
      levels_.back().term.most += term.step / below.term.step * term.most;
      levels_.back().reach = reach;
    } else {
      levels_.push_back({term, reach, std::gcd(below.divisor, term.step)});
    }
  }

  /// With the `count` smallest terms.
  bool may_reach(std::int64_t target, std::size_t count) {
    if (count == 0) return target == 0;
    const Level& level = levels_[count - 1];
    if (target < 0 || target > level.reach || target % level.divisor != 0) return false;
    const auto [step, most] = level.term;
    const std::int64_t rest = level.reach - step * most;
    for (std::int64_t times = std::min(most, target / step);
         times >= 0 && target - times * step <= rest; --times) {
      if (--budget_ < 0 || may_reach(target - times * step, count - 1)) return true;
    }
    return false;
  }

  std::vector<Level> levels_;
  int budget_ = 1 << 14;
};

/// Adds the terms whose sums are the distances of the layout's bytes from its first, or its last.
void add_terms(std::vector<Term>& terms, const ir::Operand& layout) {
  const auto size = static_cast<std::int64_t>(size_of(layout.dtype));
  terms.push_back({1, size - 1});
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] > 1) {
      terms.push_back({layout.strides[axis] * size, layout.shape[axis] - 1});
    }
  }
}

bool have_same_steps(const ir::Operand& a, const ir::Operand& b) {
  if (a.dtype != b.dtype || a.shape != b.shape) return false;
  for (int axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

/// Whether each axis steps over all that the later ones span, as in nearly every output.
bool nests_in_order(const ir::Operand& layout) {
  std::int64_t span = 0;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    if (layout.shape[axis] == 1) continue;
    if (layout.strides[axis] <= span) return false;
    span += (layout.shape[axis] - 1) * layout.strides[axis];
  }
  return true;
}

}  // namespace

Overlap overlap(const ir::Operand& a, const ir::Operand& b, std::int64_t distance) {
  const std::int64_t a_extent = a.extent_bytes();
  const std::int64_t b_extent = b.extent_bytes();
  if (a_extent == 0 || b_extent == 0) return Overlap::none;
  if (distance >= a_extent || -distance >= b_extent) return Overlap::none;
  if (distance == 0 && have_same_steps(a, b)) return Overlap::same;

  // Counting a's bytes forwards and b's backwards makes every term positive.
  std::vector<Term> terms;
  add_terms(terms, a);
  add_terms(terms, b);
  const bool may_meet = Search(std::move(terms)).may_reach(distance + b_extent - 1);
  return may_meet ? Overlap::partial : Overlap::none;
}

bool overlaps_itself(const ir::Operand& layout) {
  if (layout.extent_bytes() == 0 || nests_in_order(layout)) return false;

  // Take each axis as the last on which the two elements differ. One element is 1 or more steps
  // further along it, which the earlier axes must cancel by moving either way.
  std::vector<Term> earlier;
  std::int64_t span = 0;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    const std::int64_t most = layout.shape[axis] - 1;
    const std::int64_t step = layout.strides[axis];
    if (most == 0) continue;
    std::vector<Term> terms = earlier;
    terms.push_back({step, most - 1});
    if (Search(std::move(terms)).may_reach(span - step)) return true;
    earlier.push_back({step, 2 * most});
    span += step * most;
  }
  return false;
}

}  // namespace tenslet::runtime
