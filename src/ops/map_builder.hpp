#pragma once

#include <array>
#include <span>
#include <string_view>
#include <vector>

#include <tenslet/ops.hpp>

#include "ir/primitive.hpp"

namespace tenslet::ops {

/// Collects the operands and the body of one Map, and then dispatches it, once. It broadcasts the
/// operands, and hands their axes over in memory order so that kernels walk memory forwards.
class MapBuilder {
 public:
  explicit MapBuilder(std::string_view operation);

  /// The operand's element, converted to `type`. Throws for a storage dtype, and for a number that
  /// is to be an i32 and does not fit.
  ir::Value load(const Tensor& tensor, ir::Type type);
  ir::Value load(const TensorOrNumber& operand, ir::Type type);
  /// An FP8 element as an f32, for the few operations that know its scale.
  ir::Value load_fp8(const Tensor& tensor) { return add_input(tensor); }

  /// A scalar is an argument of the launch, so a new value compiles nothing, as a constant would.
  ir::Value scalar(float value) { return add_scalar(ir::word(value), ir::Type::f32); }
  ir::Value scalar(std::int32_t value) { return add_scalar(ir::word(value), ir::Type::i32); }
  ir::Value scalar(std::int64_t value);
  ir::Value zero(ir::Type type) { return body().zero(type); }
  ir::Value constant(float value) { return body().constant(value); }
  /// The element's row-major position in the result.
  ir::Value index(ir::Type type) { return body().emit({.op = ir::Op::index, .type = type}); }
  ir::Value apply(ir::Op op, ir::Value a, ir::Value b = 0, ir::Value c = 0) {
    return body().apply(op, a, b, c);
  }
  /// The value as an element of `dtype` would hold it, in that dtype's type.
  ir::Value cast(ir::Value value, DType dtype) { return body().cast(value, dtype); }
  ir::Expr& body() { return std::get<ir::Map>(primitive_).body; }

  /// Into a new tensor that is laid out like the operands, of which one must be a tensor. Here and
  /// below, a result's type is `type_of` its dtype.
  Tensor evaluate(ir::Value result, DType dtype);
  /// Likewise for several results, in one pass.
  struct Result {
    ir::Value value;
    DType dtype;
  };
  std::vector<Tensor> evaluate(std::initializer_list<Result> results);
  /// Into `output`, which the operands broadcast to. There need be none.
  void store(ir::Value result, const Tensor& output);
  /// Into outputs of one shape, for a body that has no operands.
  void generate(std::vector<ir::Value> results, std::span<const Tensor> outputs);
  /// Reduces the result over `axes` of the operands' shape, in the same pass and without a
  /// gradient. The body does not use positions. Throws as `sum`, `max` and `argmax` do.
  Tensor reduce(ir::Reduce::Kind kind, ir::Value result, const Axes& axes, bool keepdims,
                DType dtype);

 private:
  static constexpr std::size_t max_inputs = 8;
  static constexpr std::size_t max_scalars = 32;

  std::span<Tensor> inputs() { return {inputs_.data(), input_count_}; }
  std::span<const ir::Word> scalars() const { return {scalars_.data(), scalar_count_}; }
  ir::Value add_input(const Tensor& tensor);
  ir::Value add_scalar(ir::Word bits, ir::Type type);
  void broadcast_inputs();
  void expand_inputs(const Shape& shape);
  void run(std::span<Tensor> outputs, const Dims& order);

  std::string_view operation_;
  ir::Primitive primitive_ = ir::Map{};
  std::array<Tensor, max_inputs> inputs_;
  std::array<ir::Word, max_scalars> scalars_{};
  std::size_t input_count_ = 0;
  std::size_t scalar_count_ = 0;
};

}  // namespace tenslet::ops
