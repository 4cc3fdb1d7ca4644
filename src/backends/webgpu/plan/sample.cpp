// Sample: one step summarizes every segment of the logits, and a second draws.
#include <algorithm>
#include <string>
#include <utility>

#include "backends/webgpu/plan/planning.hpp"
#include "base/arithmetic.hpp"
#include "ir/sampling.hpp"

namespace tenslet::webgpu {
namespace {

namespace sampling = ir::sampling;

/// Small workgroups spread one row over many compute units.
constexpr std::int64_t summary_threads = 32;
/// The arrays of shaders/sample.wgsl, and a little for the rest.
constexpr std::int64_t draw_bytes = 13 * sampling::max_segments + 512;
/// What is allowed for in the estimate of work. Most rows take one or two.
constexpr std::int64_t passes = 8;

static_assert(sampling::max_segments == 4 * std::int64_t{max_threads} &&
              sampling::max_segment_length == sampling::max_segments);

Space space_of(const Planning& planning, std::int64_t segments) {
  Space space;
  space.read("logits", planning.inputs[sampling::logits], {{"row"}, {"column"}});
  space.read("seed", planning.inputs[sampling::seed], {{"row"}, {"half"}});
  for (const auto& [name, input] : {std::pair{"temperature", sampling::temperature},
                                    {"top_k", sampling::top_k},
                                    {"top_p", sampling::top_p},
                                    {"min_p", sampling::min_p},
                                    {"counter", sampling::counter}}) {
    space.read(name, planning.inputs[input], {{"row"}});
  }
  space.write("tokens", planning.outputs.front(), {{"row"}});
  space.add_axis("entry", 2 * segments + 1);
  space.operands.push_back(
      scratch_operand(space, "summary", int32, space.axes_of({"row", "entry"}), planning));
  return space;
}

}  // namespace

void add_steps(const ir::Sample& /*sample*/, const Planning& planning) {
  const std::int64_t vocabulary = planning.inputs[sampling::logits].shape[1];
  const std::int64_t length = sampling::segment_length(vocabulary);
  const std::int64_t segments = sampling::segment_count(vocabulary);
  const auto add = [&](const std::string& name, const Space& piece) -> Step& {
    Step& step = add_step(name, name + ".wgsl", piece, planning);
    step.add_parameter("length", length);
    step.add_parameter("segments", segments);
    return step;
  };
  for_each_piece("sample", space_of(planning, segments), {"row"}, planning, [&](Space piece) {
    Space first = piece;
    for (const char* name : {"top_k", "top_p", "min_p", "seed", "counter", "tokens"}) {
      first.remove_operand(name);
    }
    Step& summary = add("sample_summary", first);
    summary.set_packets_per_thread(packets_in(length));
    summary.set_grid(ceil_div(piece.count("row") * segments, summary_threads), summary_threads);

    // The temperature comes through the summary, since a device may bind only eight buffers.
    piece.remove_operand("temperature");
    piece.operand("summary").is_written = false;
    Step& draw = add("sample", piece);
    draw.define("capacity", sampling::max_segments);
    draw.set_main_loop_work(static_cast<double>(passes * packets_in(vocabulary)) *
                            packet_access_work);
    draw.set_grid(piece.count("row"), max_threads, draw_bytes);
  });
}

}  // namespace tenslet::webgpu
