// ResNet-50's rows: inference, and a whole training step. The pictures are made as [batch, height,
// width, channels], so that they are channels-last on both sides.
#include <tenslet/models/resnet.hpp>
#include <tenslet/tenslet.hpp>

#include "workload.hpp"

namespace tenslet::bench {
namespace {

constexpr std::int64_t label_count = 1000;
/// Of ResNet-50's forward pass on one picture, at a stem width of 64 and 224 pixels a side.
constexpr double standard_flops = 8.18e9;

/// Gives each batch norm values of its own, so that a check would miss none. The last of a branch
/// is small, as it is after training: otherwise every layer would magnify rounding errors.
void vary_norms(const NamedTensors& weights) {
  const NoGradScope no_grad;
  for (const auto& [name, weight] : weights) {
    if (name.find(".normalization.") == std::string::npos || weight.rank() == 0) continue;
    const Tensor noise = rand(weight.shape(), float32, weight.device()) - 0.5;
    const bool is_factor = name.ends_with(".weight") || name.ends_with(".running_var");
    const double size = name.ends_with("layer.2.normalization.weight") ? 0.1 : 1;
    weight.copy_(is_factor ? (1 + noise) * size : 0.2 * noise);
  }
}

}  // namespace

Workload resnet_workload(const Row& row) {
  const std::int64_t width = row.sizes[0];
  const std::int64_t batch = row.sizes[1];
  const std::int64_t side = row.sizes[2];
  models::ResNet model({.stem_width = width,
                        .widths = {4 * width, 8 * width, 16 * width, 32 * width},
                        .labels = std::vector<std::string>(label_count)},
                       {.dtype = row.dtype, .device = row.device});
  const bool trains = row.kind == Kind::resnet_step;
  model.train(trains);

  // In training each picture's result depends on the others, so a check can leave none out.
  const Dims samples = trains ? Dims{} : Dims{sampled_items};
  const double scale = static_cast<double>(width) / 64 * static_cast<double>(side) / 224;
  Workload workload{
      .inputs = {{"x", {batch, side, side, 3}, samples}},
      .result = {"result", {batch, label_count}, samples},
      .weights = model.state_dict(),
      .flops = (trains ? 3 : 1) * standard_flops * scale * scale * static_cast<double>(batch),
      .updates_weights = trains};
  vary_norms(workload.weights);
  if (!trains) {
    workload.call = [model](const std::vector<Tensor>& in) {
      const NoGradScope no_grad;
      return model(in[0].permute({0, 3, 1, 2}));
    };
    return workload;
  }

  const optim::SGD optimizer(model.parameters(), {.lr = 1e-3, .momentum = momentum});
  const Tensor targets = workload.weights["targets"] =
      (rand({batch}, float32, row.device) * (label_count - 1)).to(int32);
  workload.call = [=](const std::vector<Tensor>& in) {
    const Tensor logits = model(in[0].permute({0, 3, 1, 2}));
    cross_entropy(logits, targets).backward();
    optimizer.step();
    optimizer.zero_grad();
    return logits.detach();
  };
  workload.gradient_sums = [=] { return state_by_name(optimizer, "momentum_buffer", model); };
  return workload;
}

}  // namespace tenslet::bench
