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

/// A team reads a cache line of float32 at a time.
constexpr Teams teams{.members = 8};
/// What is allowed for in the estimate of work. Most rows take one or two.
constexpr std::int64_t passes = 8;

// The arrays of shaders/sample.wgsl then take 15 of the 16 KiB that every device has.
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
    step.define("members", teams.members);
    // The packets that a member asks for at once. Every length is a multiple of 256.
    step.define("unroll", planning.target.is_software ? 2 : 8);
    return step;
  };
  for_each_piece("sample", space_of(planning, segments), {"row"}, planning, [&](Space piece) {
    Space first = piece;
    for (const char* name : {"top_k", "top_p", "min_p", "seed", "counter", "tokens"}) {
      first.remove_operand(name);
    }
    Step& summary = add("sample_summary", first);
    summary.set_packets_per_thread(packets_in(length) / teams.members);
    summary.set_teams(piece.count("row") * segments, teams);

    // The temperature comes through the summary, since a device may bind only eight buffers.
    piece.remove_operand("temperature");
    piece.operand("summary").is_written = false;
    Step& draw = add("sample", piece);
    draw.define("capacity", sampling::max_segments);
    draw.set_main_loop_work(static_cast<double>(passes * packets_in(vocabulary)) *
                            packet_access_work);
    draw.set_teams(piece.count("row") * max_threads / teams.members, teams);
  });
}

}  // namespace tenslet::webgpu
