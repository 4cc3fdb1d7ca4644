#include "loading/weight_sources.hpp"

#include <fmt/core.h>

#include <tenslet/ops.hpp>

namespace tenslet::models {

void WeightSources::add(std::string parameter, std::vector<std::string> parts,
                        const Shape& part_shape) {
  sources_.push_back({std::move(parameter), std::move(parts), part_shape});
}

void WeightSources::add_layer(const std::string& ours, const std::vector<std::string>& theirs,
                              const Shape& part_shape) {
  for (const std::string kind : {"weight", "bias"}) {
    std::vector<std::string> parts;
    parts.reserve(theirs.size());
    for (const std::string& layer : theirs) parts.push_back(fmt::format("{}.{}", layer, kind));
    add(ours + kind, std::move(parts), kind == "bias" ? Shape{part_shape[0]} : part_shape);
  }
}

NamedShapes WeightSources::shapes() const {
  NamedShapes shapes;
  for (const Source& source : sources_) {
    for (const std::string& part : source.parts) shapes.emplace_back(part, source.part_shape);
  }
  return shapes;
}

void WeightSources::fill(const NamedTensors& parameters, NamedTensors weights) const {
  const NoGradScope no_grad;
  for (const Source& source : sources_) {
    const Tensor& parameter = parameters.at(source.parameter);
    std::vector<Tensor> parts;
    parts.reserve(source.parts.size());
    for (const std::string& part : source.parts) {
      parts.push_back(weights.extract(part).mapped().to(parameter.dtype()));
    }
    // Cast and packed on the host, a parameter is one upload, and the device compiles no kernel.
    const Tensor packed = parts.size() == 1 ? parts[0] : concat(parts);
    if (parameter.is_contiguous()) {
      parameter.set_data(packed.to(parameter.device()));
    } else {
      parameter.copy_(packed);
    }
  }
}

}  // namespace tenslet::models
