// Random shapes and strides, through the same checks as every other case.
#include <algorithm>
#include <numeric>

#include <gtest/gtest.h>
#include <rapidcheck.h>
#include <rapidcheck/detail/TestListenerAdapter.h>

#include "cases/harness/table.hpp"

namespace tenslet::cases {
namespace {

/// In [low, high], and shrinking towards `low`.
int draw(int low, int high) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(low, high + 1));
}

DType draw_float_dtype() { return float_dtypes[draw(0, 2)]; }

Shape draw_shape(int least_rank, int most_rank, int longest) {
  Shape shape = Shape::filled(draw(least_rank, most_rank), 1);
  for (std::int64_t& size : shape) size = draw(1, longest);
  return shape;
}

/// `shape`, with some sizes turned to one.
Shape draw_broadcast(Shape shape) {
  for (std::int64_t& size : shape) size = draw(0, 3) == 3 ? 1 : size;
  return shape;
}

/// Axes in any order, with gaps between rows, from any address.
Input draw_input(const Shape& shape, DType dtype, const Values& values = {}) {
  std::vector<int> innermost_first(shape.size());
  std::iota(innermost_first.rbegin(), innermost_first.rend(), 0);
  for (int last = shape.size() - 1; last > 0; --last) {
    std::swap(innermost_first[last], innermost_first[last - draw(0, last)]);
  }
  Strides strides = shape;
  std::int64_t stride = draw(0, 3) == 3 ? 2 : 1;
  for (const int axis : innermost_first) {
    strides[axis] = stride;
    stride = stride * shape[axis] + (draw(0, 1) == 0 ? 0 : draw(0, 8));
  }
  return {shape, dtype, {"random", [=](const Shape&) { return strides; }, draw(0, 3)}, values};
}

Input written(Input input) {
  input.is_written = true;
  return input;
}

Case elementwise_case() {
  const Shape shape = draw_shape(0, 5, 7);
  return {{"a += b * c", [](auto& x) { return x[0] += x[1] * x[2]; }},
          {written(draw_input(shape, draw_float_dtype())),
           draw_input(draw_broadcast(shape), draw_float_dtype()),
           draw_input(draw_broadcast(shape), draw_float_dtype())}};
}

Case reduction_case() {
  const Shape shape = draw_shape(1, 4, 14);
  Dims axes;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (draw(0, 1) == 0 || (axes.empty() && axis == shape.size() - 1)) axes.push_back(axis);
  }
  return {{"sum and argmax over " + to_string(axes),
           [=](auto& x) {
             return std::vector{sum(x[0], axes), argmax(x[0], axes, true)};
           }},
          {draw_input(shape, draw_float_dtype(), whole_units())}};
}

Case normalisation_case() {
  Shape shape = draw_shape(0, 2, 6);
  shape.push_back(draw(2, 600));
  const int axis = draw(0, shape.size() - 1);
  return {{fmt::format("softmax axis={} and layer_norm", axis),
           [=](auto& x) {
             return std::vector{softmax(x[0], axis), layer_norm(x[0], x[1])};
           }},
          {draw_input(shape, draw_float_dtype(), uniform(-3, 4)),
           draw_input({shape[-1]}, draw_float_dtype())}};
}

Case matmul_case() {
  const auto matrices = [](Shape batch, std::int64_t rows, std::int64_t columns) {
    batch.push_back(rows);
    batch.push_back(columns);
    return batch;
  };
  const int m = draw(1, 80);
  const int n = draw(1, 80);
  const int k = draw(1, 140);
  const Shape batch = draw_shape(0, 2, 3);
  const DType dtype = draw_float_dtype();
  return {{"gemm",
           [](auto& x) {
             gemm(x[0], x[1], x[2], 0.5F, -2);
             return x[2];
           }},
          {draw_input(matrices(batch, m, k), dtype),
           draw_input(matrices(draw_broadcast(batch), k, n), dtype),
           written(draw_input(matrices(batch, m, n), draw_float_dtype()))}};
}

Case attention_case() {
  const int batch = draw(1, 2);
  const int key_heads = draw(1, 2);
  const int heads = key_heads * draw(1, 3);
  const int queries = draw(1, 140);
  const int keys = draw(1, 140);
  const int dim = draw(1, 40);
  const int corner = draw(0, 2);
  const DType dtype = draw_float_dtype();
  return {{fmt::format("attention causal={}", corner),
           [causal = static_cast<Causal>(corner)](auto& x) {
             return attention(x[0], x[1], x[2], {.mask = x[3], .causal = causal});
           }},
          {draw_input({batch, heads, queries, dim}, dtype, units(1.85)),
           draw_input({batch, key_heads, keys, dim}, dtype, units(1.85)),
           draw_input({batch, key_heads, keys, draw(1, 40)}, dtype),
           draw_input(draw_broadcast({batch, heads, queries, keys}), bool_)}};
}

void holds_for_any(Case (*draw_case)()) {
  // On a GPU nearly every draw compiles a kernel, and so would every step of shrinking.
  const bool is_cpu = default_device().kind() == DeviceKind::cpu;
  rc::detail::TestParams parameters;
  parameters.seed = 1;
  parameters.maxSuccess = is_cpu ? 100 : 6;
  parameters.disableShrinking = !is_cpu;
  rc::detail::TestListenerAdapter silent;
  const auto property = [=] {
    if (const std::string fault = check(draw_case()); !fault.empty()) RC_FAIL(fault);
  };
  const auto result =
      rc::detail::checkProperty(rc::detail::toProperty(property), {}, parameters, silent, {});
  if (rc::detail::FailureResult failure; result.match(failure)) FAIL() << failure.description;
  EXPECT_TRUE(result.is<rc::detail::SuccessResult>());
}

}  // namespace

void add_properties(Table& table) {
  table.add_scenario("in_place.any_layout", [] { holds_for_any(elementwise_case); });
  table.add_scenario("reduce.any_layout", [] { holds_for_any(reduction_case); });
  table.add_scenario("norm.any_layout", [] { holds_for_any(normalisation_case); });
  table.add_scenario("matmul.any_layout", [] { holds_for_any(matmul_case); });
  table.add_scenario("attention.any_layout", [] { holds_for_any(attention_case); });
}

}  // namespace tenslet::cases
