#include "ops/map_builder.hpp"

#include <utility>

#include "base/check.hpp"
#include "ops/checks.hpp"
#include "ops/layout.hpp"
#include "ops/reduction.hpp"
#include "tensor/dispatch.hpp"

namespace tenslet::ops {

MapBuilder::MapBuilder(std::string_view operation) : operation_(operation) {
  // Room for nearly every body, so that it allocates once.
  body().code.reserve(8);
}

ir::Value MapBuilder::load(const Tensor& tensor, ir::Type type) {
  const DType dtype = tensor.dtype();
  require_arithmetic(operation_, dtype);
  return body().convert(add_input(tensor), type);
}

ir::Value MapBuilder::load(const TensorOrNumber& operand, ir::Type type) {
  if (operand.tensor()) return load(*operand.tensor(), type);
  const Number& number = *operand.number();
  if (type == ir::Type::f32) return scalar(number.as<float>());
  const auto integer = number.as<std::int64_t>();
  if (type == ir::Type::i64) return scalar(integer);
  require(std::in_range<std::int32_t>(integer), "{}: {} does not fit in int32", operation_,
          integer);
  return scalar(static_cast<std::int32_t>(integer));
}

ir::Value MapBuilder::scalar(std::int64_t value) {
  const ir::Value low = scalar(static_cast<std::int32_t>(value));
  return apply(ir::Op::join, low, scalar(static_cast<std::int32_t>(value >> 32)));
}

ir::Value MapBuilder::add_input(const Tensor& tensor) {
  inputs_.at(input_count_) = tensor;
  return body().input(static_cast<int>(input_count_++), ir::type_of(tensor.dtype()));
}

ir::Value MapBuilder::add_scalar(ir::Word bits, ir::Type type) {
  scalars_.at(scalar_count_) = bits;
  return body().scalar(static_cast<int>(scalar_count_++), type);
}

void MapBuilder::broadcast_inputs() {
  require(input_count_ > 0, "{}: at least one operand must be a tensor", operation_);
  Shape shape = inputs_[0].shape();
  for (const Tensor& input : inputs().subspan(1)) {
    const std::optional<Shape> common = broadcast_shape(shape, input.shape());
    if (!common) fail("{}: shapes {} and {} do not broadcast", operation_, shape, input.shape());
    shape = *common;
  }
  expand_inputs(shape);
}

Tensor MapBuilder::reduce(ir::Reduce::Kind kind, ir::Value result, const Axes& axes, bool keepdims,
                          DType dtype) {
  broadcast_inputs();
  body().results = {result};
  return reduce_expression(operation_, kind, std::move(body()), inputs(), scalars(), axes, keepdims,
                           dtype);
}

Tensor MapBuilder::evaluate(ir::Value result, DType dtype) {
  broadcast_inputs();
  const Dims order = memory_order(inputs());
  Tensor output = empty_like(inputs(), order, dtype);
  body().results = {result};
  Tensor destination = output;
  run({&destination, 1}, order);
  return output;
}

std::vector<Tensor> MapBuilder::evaluate(std::initializer_list<Result> results) {
  broadcast_inputs();
  const Dims order = memory_order(inputs());
  std::vector<Tensor> outputs;
  for (const auto& [value, dtype] : results) {
    body().results.push_back(value);
    outputs.push_back(empty_like(inputs(), order, dtype));
  }
  std::vector<Tensor> destinations = outputs;
  run(destinations, order);
  return outputs;
}

void MapBuilder::store(ir::Value result, const Tensor& output) {
  const Shape& shape = output.shape();
  for (const Tensor& input : inputs()) {
    require(broadcast_shape(shape, input.shape()) == shape,
            "{}: shape {} does not broadcast to the destination's {}", operation_, input.shape(),
            shape);
  }
  expand_inputs(shape);
  body().results = {result};
  Tensor destination = output;
  run({&destination, 1}, memory_order({&output, 1}));
}

void MapBuilder::generate(std::vector<ir::Value> results, std::span<const Tensor> outputs) {
  body().results = std::move(results);
  dispatch(operation_, primitive_, {}, outputs, scalars());
}

void MapBuilder::expand_inputs(const Shape& shape) {
  for (Tensor& input : inputs()) {
    if (input.shape() != shape) input = input.expand(shape);
  }
}

void MapBuilder::run(std::span<Tensor> outputs, const Dims& order) {
  // A position is row-major over the axes as dispatched, so a body that reads it keeps them.
  if (!is_row_major(order) && !body().uses_position()) {
    for (Tensor& input : inputs()) input = input.permute(order);
    for (Tensor& output : outputs) output = output.permute(order);
  }
  dispatch(operation_, primitive_, inputs(), outputs, scalars());
}

}  // namespace tenslet::ops
