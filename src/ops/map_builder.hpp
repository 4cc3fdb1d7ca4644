#pragma once

#include <array>
#include <span>
#include <string_view>

#include <tenslet/ops.hpp>

#include "ir/primitive.hpp"

namespace tenslet::ops {

/// Collects the operands and the body of one Map, and then dispatches it, once. It broadcasts the
/// operands, and hands their axes over in memory order so that kernels walk memory forwards.
class MapBuilder {
 public:
  explicit MapBuilder(std::string_view operation);

  /// The operand's element, converted to `type`. Throws for a storage dtype, and for an integer
  /// that an i32 cannot hold.
  ir::Value load(const Tensor& tensor, ir::Type type);
  ir::Value load(const TensorOrNumber& operand, ir::Type type);
  /// An FP8 element as an f32, for the few operations that know its scale.
  ir::Value load_fp8(const Tensor& tensor) { return add_input(tensor); }

  ir::Value scalar(float value) { return add_scalar(ir::word(value), ir::Type::f32); }
  ir::Value scalar(std::int32_t value) { return add_scalar(ir::word(value), ir::Type::i32); }
  ir::Value zero(ir::Type type) { return body().emit({.op = ir::Op::constant, .type = type}); }
  ir::Value index(ir::Type type) { return body().emit({.op = ir::Op::index, .type = type}); }
  ir::Value constant(float value) { return body().constant(value); }
  ir::Value apply(ir::Op op, ir::Value a, ir::Value b = 0, ir::Value c = 0) {
    return body().apply(op, a, b, c);
  }
  ir::Expr& body() { return std::get<ir::Map>(primitive_).body; }

  /// Into a new tensor that is laid out like the operands, of which one must be a tensor.
  Tensor evaluate(ir::Value result, DType dtype);
  /// Into `output`, which the operands broadcast to.
  void store(ir::Value result, const Tensor& output);
  /// Into a Reduce along `axes`, so that the elements are never stored.
  Tensor reduce(ir::Reduce::Kind kind, ir::Value result, const Axes& axes, bool keepdims,
                DType dtype);

 private:
  static constexpr std::size_t max_operands = 6;

  std::span<Tensor> inputs() { return {inputs_.data(), input_count_}; }
  ir::Value add_input(const Tensor& tensor);
  ir::Value add_scalar(ir::Word bits, ir::Type type);
  void broadcast_inputs();
  void expand_inputs(const Shape& shape);
  void run(ir::Value result, const Tensor& output, const Dims& order);

  std::string_view operation_;
  ir::Primitive primitive_ = ir::Map{};
  std::array<Tensor, max_operands> inputs_;
  std::array<ir::Word, max_operands> scalars_{};
  std::size_t input_count_ = 0;
  std::size_t scalar_count_ = 0;
};

}  // namespace tenslet::ops
