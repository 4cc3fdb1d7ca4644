// Draws a program step by step. The reference runs each step as it is added, so a step is only kept
// if its operands suit it and its result has a useful bound.
#pragma once

#include <initializer_list>
#include <random>
#include <vector>

#include <fmt/core.h>

#include "programs/bounds.hpp"
#include "programs/evaluation.hpp"

namespace tenslet::programs {

inline constexpr std::int64_t most_elements = 6000;

/// The result of a step.
struct Value {
  std::size_t step;
  Shape shape;
  DType dtype;

  int rank() const { return shape.size(); }
  std::int64_t size(int axis) const { return shape[axis]; }
  std::int64_t numel() const { return reference::count_of(shape); }
};

using Values = std::vector<Value>;

/// Whether a step's gradient may need its operands or its result, which then must not change.
enum class Saves : std::uint8_t { nothing, values };

class Builder {
 public:
  explicit Builder(std::uint64_t seed);

  /// Adds whatever `family` draws, or nothing if that throws Unbounded.
  void attempt(void (*family)(Builder&));
  Program finish();

  // Chance. The standard's distributions are not used, since they differ between libraries.

  std::int64_t below(std::int64_t limit);
  std::int64_t between(std::int64_t low, std::int64_t high) { return low + below(high - low + 1); }
  bool one_in(std::int64_t count) { return below(count) == 0; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(std::ssize(choices))];
  }
  /// Mostly small, often beside a power of two, and now and then zero.
  std::int64_t size(std::int64_t most = 130);
  /// One of the axes, counted from either end.
  int axis_of(const Value& x);
  DType float_dtype();
  /// One that broadcasts with `shape` or, unless `may_grow`, to it.
  Shape partner_shape(Shape shape, bool may_grow);

  // Operands. Each may add steps: an input, views, a cast, or a scaling that keeps values small.

  /// Mostly the latest value, which makes chains to fuse.
  Value any();
  Value any_float();
  /// Any float, as a view that has from `least` to `most` axes.
  Value any_float(int least, int most);
  /// A new input, or a part of some value.
  Value shaped(const Shape& shape, DType dtype);
  /// A float of a `partner_shape`.
  Value partner(const Shape& shape, bool may_grow = true);
  /// An input that has no gradient, and is never written.
  Value constant(const Shape& shape, DType dtype, cases::Values values);
  Value indices(const Shape& shape, cases::Values values);
  /// A view that may be written.
  Value destination();
  /// The same value, without its history if `destination` cannot take one.
  Value source_for(const Value& destination, const Value& source);

  // Steps.

  Value view(const Value& x, cases::Program operation, Kind kind = Kind::view);
  Value compute(const Values& operands, cases::Program operation, Rule rule = {},
                Saves saves = Saves::values);
  /// It must be a family's last step.
  void write(const Values& operands, cases::Program operation, Rule rule, Saves saves);
  /// Forbids writes to a value's memory: for when only Tenslet knows what shares it.
  void seal(const Value& x) { memory_of(x).is_sealed = true; }
  /// Forbids writes through one view and its views: for when its elements share addresses.
  void protect(const Value& x) { facts_[x.step].is_protected = true; }

 private:
  /// What is known of a step's result. All but the first two are kept at the owner of its memory.
  struct Facts {
    std::size_t owner;
    bool is_protected = false;
    bool has_history = false;
    /// It outlives the call, or is passed twice, so no history can be written into it.
    bool is_shared = false;
    bool is_saved = false;
    bool is_sealed = false;
  };

  Value add(Step step, const Values& operands);
  Value input(cases::Input input, bool may_be_leaf = true);
  cases::Layout layout(const Shape& shape, bool may_repeat);
  Value pick();
  Value tamed(const Value& x);
  Value value(std::size_t step) const;
  Facts& memory_of(const Value& x) { return facts_[facts_[x.step].owner]; }
  bool has_history(const Value& x);
  bool is_writable(const Value& x);
  void note_saved(const Values& operands);
  void choose_results();

  std::mt19937_64 random_;
  Program program_;
  Evaluation evaluation_{0};
  std::vector<Facts> facts_;
  DType usual_dtype_ = float32;
  bool has_leaves_ = false;
  bool overwrites_saved_ = false;
};

// The families of steps.

void add_view(Builder& builder);
void add_reshape(Builder& builder);
void add_cast(Builder& builder);
void add_join(Builder& builder);
void add_lookup(Builder& builder);
void add_rearrangement(Builder& builder);
void add_indexed_read(Builder& builder);
void add_indexed_write(Builder& builder);
void add_ordering(Builder& builder);
void add_formula(Builder& builder);
void add_integer_formula(Builder& builder);
void add_function(Builder& builder);
void add_arithmetic(Builder& builder);
void add_choice(Builder& builder);
void add_update(Builder& builder);
void add_reduction(Builder& builder);
void add_statistic(Builder& builder);
void add_running_sum(Builder& builder);
void add_softmax(Builder& builder);
void add_norm(Builder& builder);
void add_loss(Builder& builder);
void add_mean_loss(Builder& builder);
void add_product(Builder& builder);
void add_attention(Builder& builder);
void add_convolution(Builder& builder);
void add_pooling(Builder& builder);
void add_resizing(Builder& builder);

// Pieces that families share.

Value random_view(Builder& builder, const Value& x);
/// A view of `x`, which is not empty, that has this shape.
Value fitted(Builder& builder, const Value& x, const Shape& shape);
/// A view of `x` with one more axis.
Value split(Builder& builder, const Value& x);
Value cast(Builder& builder, const Value& x, DType dtype);
Value scaled(Builder& builder, const Value& x, double factor);
/// |x| + 1/2, which no bound that passed can take to zero.
Value positive(Builder& builder, const Value& x);

}  // namespace tenslet::programs
