// Formulas over lists of tensors, written as arithmetic and dispatched as ForEach.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include <tenslet/tensor.hpp>

#include "ir/expr.hpp"

namespace tenslet::optim {

class ForEachBuilder;

/// A value in a builder's formula.
struct Term {
  ForEachBuilder* builder = nullptr;
  ir::Value value = 0;
};

using List = std::vector<Tensor>;

/// Collects a formula and its operands, and then dispatches it. Each list has a tensor for each
/// item, and an item's tensors share a shape. Items that have no gaps, follow one another and agree
/// in their dtypes go in one launch. The others take a launch each.
class ForEachBuilder {
 public:
  explicit ForEachBuilder(std::string_view operation) : operation_(operation) {}
  ForEachBuilder(const ForEachBuilder&) = delete;
  ForEachBuilder& operator=(const ForEachBuilder&) = delete;

  /// An element of the item's tensor.
  Term load(List list);
  /// The item's own element of a tensor [items].
  Term table(const Tensor& values);
  /// The one element of a tensor, for every item.
  Term shared(const Tensor& value);
  /// An argument of the launch, so that a new value compiles nothing.
  Term number(double value);
  Term integer(std::int32_t value);
  Term apply(ir::Op op, Term a, Term b = {}, Term c = {});
  /// Converts a value unless it is an f32 already.
  Term as_float(Term term);

  /// The list may be one that is loaded.
  void store(Term term, List list);
  void run();

  /// In place of `run`: each term's sum over each item, as float32 [terms, items].
  Tensor sums(const std::vector<Term>& terms);

 private:
  struct Input {
    /// A table has one tensor.
    List tensors;
    bool is_table = false;
    bool is_shared = false;
  };

  /// The code for some results, and the inputs that it reads, the tables first.
  struct Body {
    ir::Expr expr;
    std::vector<const Input*> inputs;
    int tables = 0;
  };

  /// Items [first, last).
  using Run = std::pair<std::size_t, std::size_t>;

  Term add_input(Input input);
  Term add_scalar(ir::Word bits, ir::Type type);
  Body body_for(std::span<const ir::Value> results) const;
  std::vector<Run> runs() const;
  bool is_flat(std::size_t item) const;
  bool have_same_dtypes(std::size_t a, std::size_t b) const;
  /// The inputs of a ForEach.
  static List inputs_of(const Body& body, Run run);
  /// The inputs of a Map or a Reduce.
  List inputs_of(const Body& body, std::size_t item) const;
  std::vector<const List*> lists() const;

  std::string_view operation_;
  ir::Expr expr_;
  std::vector<Input> inputs_;
  std::vector<List> outputs_;
  std::vector<ir::Word> scalars_;
};

/// A term, or a number that stands beside one.
struct TermOrNumber {
  TermOrNumber(Term given) : term(given) {}
  TermOrNumber(double given) : number(given) {}

  Term in(ForEachBuilder& builder) const {
    return term.builder != nullptr ? term : builder.number(number);
  }

  Term term;
  double number = 0;
};

/// One of the two is a term.
Term apply(ir::Op op, TermOrNumber a, TermOrNumber b);

inline Term operator+(TermOrNumber a, TermOrNumber b) { return apply(ir::Op::add, a, b); }
inline Term operator-(TermOrNumber a, TermOrNumber b) { return apply(ir::Op::subtract, a, b); }
inline Term operator*(TermOrNumber a, TermOrNumber b) { return apply(ir::Op::multiply, a, b); }
inline Term operator/(TermOrNumber a, TermOrNumber b) { return apply(ir::Op::divide, a, b); }
inline Term operator<(TermOrNumber a, TermOrNumber b) { return apply(ir::Op::less, a, b); }
inline Term equal(Term a, TermOrNumber b) { return apply(ir::Op::equal, a, b); }
inline Term minimum(Term a, TermOrNumber b) { return apply(ir::Op::minimum, a, b); }
inline Term maximum(Term a, TermOrNumber b) { return apply(ir::Op::maximum, a, b); }

inline Term apply(ir::Op op, Term a) { return a.builder->apply(op, a); }
inline Term sqrt(Term a) { return apply(ir::Op::sqrt, a); }

inline Term where(Term condition, TermOrNumber a, TermOrNumber b) {
  ForEachBuilder& builder = *condition.builder;
  const Term chosen = a.in(builder);
  return builder.apply(ir::Op::select, condition, chosen, b.in(builder));
}

/// For a value that is not negative.
Term is_finite(Term a);

/// The square of a value after a power of two has shrunk it. The sum of these serves where the
/// plain sum of squares has overflowed.
Term shrunken_square(Term a);

/// Likewise, for where the plain squares are too small to keep their digits.
Term grown_square(Term a);

/// root * unit, which may be out of range where a multiple of it is not.
struct Norm {
  Term root;
  Term unit;
};

/// From the sums of all three kinds of square.
Norm norm_from(Term plain, Term shrunken, Term grown);

/// Whether the elements fill their extent, in any order of the axes.
bool is_dense(const Tensor& tensor);

/// Whether tensors of one shape step alike along every axis that has more than one element.
bool have_same_steps(const Tensor& a, const Tensor& b);

}  // namespace tenslet::optim
