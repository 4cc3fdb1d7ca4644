// What the tests of optimizers share.
#pragma once

#include <cstdint>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "ops/support.hpp"

namespace tenslet {

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a class.
#define TEST_ON_EVERY_BACK_END(Suite)                                           \
  class Suite : public OnEachDevice {};                                         \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("cpu", "cuda", "webgpu"), \
                           [](const auto& test) { return test.param; })

// NOLINTEND(bugprone-macro-parentheses)

using Tensors = std::vector<Tensor>;

/// Normal values that depend on the seed alone, whatever the device.
inline Floats noise(std::int64_t count, unsigned seed) {
  std::mt19937 generator(seed);
  std::normal_distribution<float> normal;
  Floats values(count);
  for (float& value : values) value = normal(generator);
  return values;
}

inline Tensor noise(const Shape& shape, unsigned seed, DType dtype) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return tensor(noise(count, seed), shape).to(dtype);
}

inline Tensor with_gradient(const Floats& weights, const Floats& gradient, DType dtype = float32) {
  Tensor parameter = tensor(weights).to(dtype).set_requires_grad();
  parameter.set_grad(tensor(gradient).to(dtype));
  return parameter;
}

/// Parameters of several sizes and both kinds of precision, one of which lies transposed.
inline Tensors small_model() {
  Tensors parameters{noise({40, 70}, 1, float32), noise({33}, 2, bfloat16),
                     noise({50, 60}, 3, float32).T(), noise({}, 4, float32),
                     noise({300, 9}, 5, bfloat16)};
  for (const Tensor& parameter : parameters) parameter.set_requires_grad();
  return parameters;
}

/// Gives each parameter a gradient in its own layout, as `backward` does.
inline void draw_gradients(const Tensors& parameters, unsigned step) {
  unsigned seed = 1000 * (step + 1);
  for (const Tensor& parameter : parameters) {
    const Tensor values = noise(parameter.shape(), seed++, parameter.dtype());
    parameter.set_grad(parameter.detach().clone().copy_(values));
  }
}

inline std::vector<Floats> values_of(const Tensors& tensors) {
  std::vector<Floats> values;
  values.reserve(tensors.size());
  for (const Tensor& each : tensors) values.push_back(floats(each));
  return values;
}

inline std::map<std::string, Floats> values_of(const NamedTensors& tensors) {
  std::map<std::string, Floats> values;
  for (const auto& [name, each] : tensors) values.emplace(name, floats(each));
  return values;
}

}  // namespace tenslet
