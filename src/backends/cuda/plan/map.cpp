// Map, Copy and Gather: the kernels that visit each output element once.
#include <algorithm>
#include <utility>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/print.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

/// Small blocks spread a small problem over many multiprocessors.
constexpr int map_threads = 128;
constexpr int most_threads = 512;
/// What each thread keeps in flight of an operand: 64 KB on a full multiprocessor.
constexpr int bytes_in_flight = 32;
constexpr int max_unroll = 8;
/// A body this long that reads nothing makes a table, which is done soonest by a thread for each
/// element. With four to a thread, the taps of a small image took over 2 us on an H200.
constexpr std::size_t table_instructions = 32;

constexpr int tile_side = 64;
constexpr int tile_threads = 512;
/// Below this size along either axis, tiles are mostly empty, and the caches serve as well.
constexpr int min_transposed_size = 16;
/// A thread of the transposing kernel holds eight elements of every input.
constexpr int max_transposed_inputs = 6;

/// What is done to each element: an expression, or without one a cast.
struct Body {
  std::string name;
  std::string definition;
  ir::Expr expr;
};

int unroll_for(int packet_bytes) { return std::min(max_unroll, bytes_in_flight / packet_bytes); }

/// The inputs that are contiguous along another axis than the first output is.
struct Transposition {
  int axis = 0;
  unsigned inputs = 0;
};

Transposition find_transposition(const Space& space, const Axes& axes) {
  if (axes.size(-1) < min_transposed_size || space.inputs() > max_transposed_inputs) return {};
  for (int axis = axes.rank() - 2; axis >= 0; --axis) {
    if (axes.size(axis) < min_transposed_size) continue;
    unsigned inputs = 0;
    for (int input = 0; input < space.inputs(); ++input) {
      if (axes.stride(input, axis) == 1 && axes.stride(input, -1) > 1) inputs |= 1U << input;
    }
    if (inputs != 0) return {axis, inputs};
  }
  return {};
}

Step transposing_step(const Space& space, Axes batch, Transposition transposition,
                      const Body& body) {
  const Axes columns = batch.take(batch.rank() - 1);
  const Axes rows = batch.take(transposition.axis);
  const std::int64_t tiles_down = ceil_div(rows.size(0), tile_side);
  const std::int64_t tiles_across = ceil_div(columns.size(0), tile_side);

  Step step = space.begin_step(body.name + "_transposing", "map.cuh", columns, 1);
  step.definitions += body.definition;
  step.definitions += fmt::format("using Kernel = TransposingMap<Io, Body, {}, {}, {}, {}>;",
                                  batch.rank(), tile_threads, tile_side, transposition.inputs);
  step.grid = grid_of(batch.packets() * tiles_down * tiles_across);
  step.threads = tile_threads;
  space.add_layout(step, batch);
  space.add_layout(step, rows);
  space.add_layout(step, columns);
  space.add_divisor(step, tiles_down);
  space.add_divisor(step, tiles_across);
  return step;
}

Step linear_step(const Space& space, const Axes& axes, const Body& body) {
  // The output sets the width. L1 merges narrow loads, but not narrow stores.
  const int bytes = space.streamed_bytes(axes);
  const bool is_table = space.inputs() == 0 && body.expr.code.size() > table_instructions;
  const int width = std::min({is_table ? 1 : Space::max_packet_width, ir::max_alignment / bytes,
                              axes.vector_width(space.first_output())});
  // If a block covers whole rows, each thread stays in its columns, and loads a vector of them
  // once.
  const std::int64_t row_packets = ceil_div(axes.size(-1), width);
  unsigned held = space.constant_inputs(axes, axes.rank() - 1);
  if (axes.rank() == 1 || most_threads % row_packets != 0) held = 0;
  const int threads =
      held != 0 ? std::max(map_threads, static_cast<int>(row_packets)) : map_threads;
  const int unroll = space.limit_unroll(unroll_for(width * space.streamed_bytes(axes, held)), axes,
                                        body.expr, held);

  Step step = space.begin_step(body.name, "map.cuh", axes, width);
  step.definitions += body.definition;
  step.definitions += fmt::format("using Kernel = Map<Io, Body, {}, {}, {}, {}>;", axes.rank(),
                                  threads, unroll, held);
  step.grid = grid_of(ceil_div(axes.packets(width), std::int64_t{threads} * unroll));
  step.threads = threads;
  space.add_layout(step, axes, width);
  step.parameters.add_traversal();
  return step;
}

void add_step(const Space& space, const Body& body, Plan& plan) {
  const Axes axes = space.axes(0, space.rank(), space.first_output());
  const Transposition transposition = find_transposition(space, axes);
  Step step = transposition.inputs != 0 ? transposing_step(space, axes, transposition, body)
                                        : linear_step(space, axes, body);
  step.parameters.add_scalars(body.expr.scalar_count());
  plan.steps.push_back(std::move(step));
}

}  // namespace

void add_steps(const ir::Map& map, const Planning& planning) {
  const Space space(planning.inputs, planning.outputs, {.uses_position = map.body.uses_position()});
  const std::string definition =
      print_expr("Expr", map.body, planning.outputs) + "using Body = Evaluate<Io, Expr>;\n";
  add_step(space, {.name = "map", .definition = definition, .expr = map.body}, planning.plan);
}

void add_steps(const ir::Copy& /*copy*/, const Planning& planning) {
  View input = planning.inputs.front();
  View output = planning.outputs.front();
  if (input.dtype == output.dtype) {
    input = as_bits(input);
    output = as_bits(output);
  }
  const Space space({&input, 1}, {&output, 1}, {});
  add_step(space, {.name = "copy", .definition = "using Body = Convert<Io>;\n"}, planning.plan);
}

void add_steps(const ir::Gather& /*gather*/, const Planning& planning) {
  const View output = as_bits(planning.outputs.front());
  std::array inputs{as_bits(planning.inputs[0]), planning.inputs[1]};
  View& source = inputs[0];
  const std::int64_t size = source.shape[-1];
  const std::int64_t stride = size == 1 ? 0 : source.strides[-1];
  source.shape = output.shape;
  source.strides.erase(output.rank());

  const Space space(inputs, {&output, 1}, {.reach = (size - 1) * stride});
  const Axes axes = space.axes(0, space.rank(), space.first_output());
  int width = 1;
  if (axes.stride(1, -1) == 0) {
    width = std::min(axes.vector_width(0), axes.vector_width(space.first_output()));
    while (stride % width != 0) width /= 2;
  }
  const int unroll = unroll_for(width * static_cast<int>(size_of(output.dtype)));

  Step step = space.begin_step("gather", "gather.cuh", axes, width);
  step.definitions +=
      fmt::format("using Kernel = Gather<Io, {}, {}, {}>;", axes.rank(), map_threads, unroll);
  step.grid = grid_of(ceil_div(axes.packets(width), std::int64_t{map_threads} * unroll));
  step.threads = map_threads;
  step.parameters.add_address({.kind = Place::Kind::fault});
  step.parameters.add(size);
  space.add_index(step, stride);
  space.add_layout(step, axes, width);
  step.parameters.add_scalar(0);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
