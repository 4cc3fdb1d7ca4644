// One step of an optimizer on tensors of GPT-2's shapes.
#include <fmt/core.h>

#include <tenslet/ops.hpp>
#include <tenslet/optim.hpp>

#include "workload.hpp"

namespace tenslet::bench {
namespace {

constexpr double weight_deviation = 0.02;
constexpr std::int64_t sampled_elements = 510;

std::vector<Shape> gpt2_shapes(const Dims& sizes) {
  const std::int64_t width = sizes[1];
  std::vector<Shape> shapes{{sizes[2], width}, {sizes[3], width}, {width}, {width}};
  for (std::int64_t layer = 0; layer < sizes[0]; ++layer) {
    shapes.insert(shapes.end(), 4, Shape{width});
    for (const Shape& matrix : {Shape{width, 3 * width}, Shape{width, width},
                                Shape{width, 4 * width}, Shape{4 * width, width}}) {
      shapes.insert(shapes.end(), {matrix, Shape{matrix[1]}});
    }
  }
  return shapes;
}

/// Evenly spaced elements of every tensor, and the last of each.
Tensor sampled(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> parts;
  for (const Tensor& tensor : tensors) {
    const Tensor flat = tensor.reshape({-1});
    parts.push_back(flat.slice(0, 0, flat.numel(), flat.numel() / sampled_elements + 1));
    parts.push_back(flat.slice(0, -1));
  }
  return concat(parts);
}

}  // namespace

NamedTensors state_by_name(const optim::Optimizer& optimizer, const std::string& slot,
                           const nn::Module& model) {
  const NamedTensors state = optimizer.state_dict();
  const std::vector<Tensor> parameters = model.parameters();
  NamedTensors named;
  for (const auto& [name, weight] : model.state_dict()) {
    for (std::size_t at = 0; at < parameters.size(); ++at) {
      if (&parameters[at].state() != &weight.state()) continue;
      named[name] = state.at(fmt::format("state.{}.{}", at, slot)).to("cpu").clone();
    }
  }
  return named;
}

Workload optimizer_workload(const Row& row) {
  std::vector<Tensor> parameters;
  std::vector<Tensor> gradients;
  double elements = 0;
  for (const Shape& shape : gpt2_shapes(row.sizes)) {
    parameters.push_back(randn(shape, row.dtype, row.device) * weight_deviation);
    gradients.push_back(randn(shape, row.dtype, row.device));
    parameters.back().set_grad(gradients.back());
    elements += static_cast<double>(parameters.back().numel());
  }
  const bool is_adamw = row.kind == Kind::adamw;
  const optim::Optimizer optimizer = is_adamw ? optim::Optimizer(optim::AdamW(parameters))
                                              : optim::Optimizer(optim::RMSprop(parameters));
  // A gradient is read. A weight, its master and its state are read and written.
  const int states = (is_adamw ? 2 : 1) + (row.dtype == float32 ? 0 : 1);
  const double element_bytes = 3.0 * static_cast<double>(size_of(row.dtype)) + 8.0 * states;
  const Tensor initial = sampled(parameters);
  return {.result = {"steps", {}},
          .call =
              [optimizer](const std::vector<Tensor>&) {
                optimizer.step();
                return optimizer.steps();
              },
          .state_bytes = elements * element_bytes,
          .sample =
              [=] {
                return NamedTensors{{"weight", initial},
                                    {"gradient", sampled(gradients)},
                                    {"steps", optimizer.steps()},
                                    {"result", sampled(parameters)}};
              }};
}

}  // namespace tenslet::bench
