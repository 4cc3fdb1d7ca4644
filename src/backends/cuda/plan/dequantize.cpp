// Plans kernels/dequantize.cuh.
#include <array>
#include <string_view>
#include <utility>

#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/quantized.hpp"
#include "backends/cuda/plan/space.hpp"
#include "backends/cuda/plan/tiles.hpp"
#include "base/arithmetic.hpp"
#include "ir/quantized.hpp"

namespace tenslet::cuda {

std::string type_name(WeightFormat format) {
  constexpr std::array<std::string_view, 5> scalings{"symmetric", "offset", "zero_point",
                                                     "two_level", "two_level_symmetric"};
  const ir::quantized::Layout layout = ir::quantized::layout_of(format);
  return fmt::format("quantized::Format<{}, quantized::Scaling::{}>", layout.bits,
                     scalings.at(static_cast<std::size_t>(layout.scaling)));
}

void add_steps(const ir::Dequantize& dequantize, const Planning& planning) {
  constexpr int threads = 128;
  const View& output = planning.outputs[0];
  const bool has_indices = planning.inputs.size() > 1;
  const View& indices = planning.inputs.back();
  const std::int64_t block_rows = ir::quantized::tile_rows / (has_indices ? 2 : 1);
  const std::int64_t block_columns = 1024 / static_cast<std::int64_t>(size_of(output.dtype));
  const std::int64_t across = ceil_div(output.shape[1], block_columns);

  ConfigPrinter config;
  config.type("Format", type_name(dequantize.format))
      .type("Element", type_name(output.dtype))
      .type("Index", type_name(indices.dtype))
      .flag("has_indices", has_indices)
      .flag("has_aligned_rows", rows_align_to(output, 16))
      .number("block_columns", block_columns);
  Step step{.name = "dequantize",
            .header = "dequantize.cuh",
            .definitions = config.instantiate("quantized::Dequantize"),
            .grid = grid_of(ceil_div(output.shape[0], block_rows) * across),
            .threads = threads};
  Parameters& parameters = step.parameters;
  parameters.add_address(planning.inputs[0].place);
  parameters.add_address(output.place);
  parameters.add(
      std::array{output.strides[0], output.strides[1], output.shape[0], output.shape[1]});
  add_divisor(parameters, across, true);
  parameters.add_address(indices.place);
  parameters.add(indices.strides[0]);
  if (has_indices) {
    parameters.add_address({.kind = Place::Kind::fault});
  } else {
    parameters.add(std::uint64_t{0});
  }
  parameters.add_scalars(has_indices ? 1 : 0);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
