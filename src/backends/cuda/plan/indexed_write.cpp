// IndexedWrite, as ir/indexed_write.hpp describes it. One row takes one launch, and more take
// three.
#include "ir/indexed_write.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "backends/cuda/plan/families.hpp"
#include "backends/cuda/plan/space.hpp"
#include "base/arithmetic.hpp"
#include "base/check.hpp"

namespace tenslet::cuda {
namespace {

using Write = ir::IndexedWriteOperands<View>;

constexpr int threads = 256;

void add_first_pass(const Write& write, const View& writers, Plan& plan) {
  const View indices = write.first_pass(write.indices);
  const View notes = write.first_pass(writers);
  const Space space({&indices, 1}, {&notes, 1}, {.counter = write.rows.strides});
  const Axes axes = space.axes(0, space.rank(), 0);
  for (const std::uint32_t clears : {1, 0}) {
    Step step = space.begin_step("note_writers", "indexed_write.cuh", axes, 1);
    step.definitions +=
        fmt::format("using Kernel = NoteWriters<Io, {}, {}>;", axes.rank(), threads);
    step.grid = grid_of(ceil_div(axes.packets(), threads));
    step.threads = threads;
    step.parameters.add(write.size);
    space.add_layout(step, axes);
    step.parameters.add(clears);
    plan.steps.push_back(std::move(step));
  }
}

void add_second_pass(const Write& write, const View& writers, Plan& plan) {
  const Space space(std::array{write.source, write.indices, writers}, {&write.output, 1},
                    {.counter = write.rows.strides, .reach = (write.size - 1) * write.row_stride});
  const Axes axes = space.axes(0, space.rank(), 0);
  int width = 1;
  if (axes.stride(1, -1) == 0) {
    width = std::min(Space::max_packet_width, axes.vector_width(space.first_output()));
    while (write.row_stride % width != 0) width /= 2;
  }
  Step step = space.begin_step("indexed_write", "indexed_write.cuh", axes, width);
  step.definitions += fmt::format("using Kernel = IndexedWrite<Io, {}, {}, {}>;", axes.rank(),
                                  threads, write.may_repeat());
  step.grid = grid_of(ceil_div(axes.packets(width), threads));
  step.threads = threads;
  step.parameters.add_address({.kind = Place::Kind::fault});
  step.parameters.add_scalar(0);
  step.parameters.add(write.size);
  space.add_index(step, write.row_stride);
  space.add_layout(step, axes, width);
  plan.steps.push_back(std::move(step));
}

}  // namespace

void add_steps(const ir::IndexedWrite& /*write*/, const Planning& planning) {
  const Write write(as_bits(planning.inputs[0]), planning.inputs[1], as_bits(planning.outputs[0]));
  const std::int64_t notes = write.may_repeat() ? write.writer_count : 1;
  const View writers{write.writers, planning.plan.scratch(int32, {notes}).place};
  if (write.may_repeat()) add_first_pass(write, writers, planning.plan);
  add_second_pass(write, writers, planning.plan);
}

}  // namespace tenslet::cuda
