// Plans kernels/attention_decode.cuh.
#include <bit>
#include <limits>
#include <utility>

#include "backends/cuda/plan/attention.hpp"
#include "backends/cuda/plan/print.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

constexpr int warps = 4;
/// Of one task.
constexpr std::int64_t most_heads = 8;
/// A `CutTask`.
constexpr std::int64_t cut_bytes = 20;
/// Cutting tasks, with the second launch that it takes, costs as much as this many steps.
constexpr double split_cost = 3;

enum class Schedule : std::uint8_t { whole, split };

/// A class of kernels/attention_warp.cuh.
struct Warp {
  std::string type;
  std::int64_t keys;
  /// Blocks to a multiprocessor, for which it leaves registers.
  int resident;
};

/// The elements that a lane loads together, without tensor cores.
int run_width(const AttentionPass& pass) {
  return pass.dtype() == float32 && std::max(pass.q[3], pass.v_dim) <= 128 ? 4 : 8;
}

Warp warp_of(const AttentionPass& pass, KernelPath path, std::int64_t group) {
  const DType stored = pass.operands[1].dtype;
  const std::int64_t widest = std::max(pass.q[3], pass.v_dim);
  const std::string heads = fmt::format("{}, {}, {}, {}", type_name(pass.dtype()),
                                        type_name(stored), pass.q[3], pass.v_dim);
  if (path != KernelPath::simt) {
    // 8 KiB of keys and values are 64 registers.
    const std::int64_t row_bytes = widest * static_cast<std::int64_t>(size_of(stored));
    const std::int64_t keys = row_bytes <= 128 ? 32 : row_bytes <= 256 ? 16 : 8;
    // On an H200, a third block makes 128 halves 4% slower, and 128 of FP8 2% faster.
    return {fmt::format("MmaDecodeWarp<{}, {}>", heads, keys), keys, keys == 32 ? 3 : 2};
  }
  const int width = run_width(pass);
  const auto runs = static_cast<std::uint64_t>(std::max<std::int64_t>(widest / width, 4));
  const auto lanes = static_cast<std::int64_t>(std::bit_ceil(runs));
  return {fmt::format("SimtDecodeWarp<{}, {}, {}, {}>", heads, group, width, lanes),
          warp_threads / lanes * 4,
          group * width <= 8    ? 4
          : group * width <= 16 ? 3
                                : 2};
}

/// In steps of a block that has a multiprocessor to itself. Memory serves about one of those on
/// each multiprocessor at a time.
double estimated_time(std::int64_t blocks, std::int64_t steps, const Target& target) {
  const double share = static_cast<double>(blocks) / target.multiprocessors;
  return blocks == 0 ? 0 : static_cast<double>(steps) * std::max(share, 1.0);
}

}  // namespace

bool is_decode(const AttentionPass& pass) {
  const int width = run_width(pass);
  const auto suits = [&](const View& view) {
    // The distance between rows is an int among the kernel's constants.
    return std::in_range<int>(view.strides[2]) && has_aligned_runs(view, width);
  };
  return pass.rows() == 1 && !pass.generator && !pass.statistics &&
         std::ranges::all_of(std::span(pass.operands).first(3), suits);
}

void add_attention_decode(const AttentionPass& pass, KernelPath path, const Planning& planning) {
  const Target& target = planning.target;
  const std::int64_t tasks_per_key_head = ceil_div(pass.q[1] / pass.k[1], most_heads);
  const std::int64_t group = ceil_div(pass.q[1] / pass.k[1], tasks_per_key_head);
  const Warp warp = warp_of(pass, path, group);
  const std::int64_t tasks = pass.q[0] * pass.k[1] * tasks_per_key_head;
  const std::int64_t steps = ceil_div(pass.columns(), warps * warp.keys);
  const std::int64_t places = std::int64_t{target.multiprocessors} * warp.resident;
  const std::int64_t shares = std::min(places, tasks * steps);

  const auto cost = [&](Schedule schedule) {
    if (schedule == Schedule::split) {
      return estimated_time(shares, ceil_div(tasks * steps, shares), target) + split_cost;
    }
    // The lengths in a KV cache are not known here, and one may be far longer than the others.
    if (pass.paging && steps > 4) return std::numeric_limits<double>::infinity();
    return estimated_time(tasks - tasks % places, steps, target) +
           estimated_time(tasks % places, steps, target);
  };
  std::vector schedules{Schedule::whole};
  // The kernel counts all steps in 32 bits.
  if (tasks * steps < std::int64_t{1} << 31) schedules.push_back(Schedule::split);
  const bool splits = choose(schedules, planning, cost) == Schedule::split;

  ConfigPrinter config = attention_config(pass, 1, static_cast<int>(warps * warp.keys));
  config.type("Warp", warp.type)
      .number("threads", std::int64_t{warps} * warp_threads)
      .number("group", group)
      .number("key_pitch", pass.operands[1].strides[2])
      .number("value_pitch", pass.operands[2].strides[2])
      .flag("reads_keys_once", tasks_per_key_head == 1)
      .flag("splits", splits);
  if (pass.paging) config.number("width", write_width(pass));
  Step step{.name = "attention_decode",
            .header = "attention_decode.cuh",
            .definitions = config.instantiate("AttentionDecode"),
            .grid = {splits ? shares : tasks, 1, 1},
            .threads = warps * warp_threads,
            .resident_blocks = warp.resident,
            // On an H200, that makes a Llama 8B's step of 64 sequences 3% faster.
            .prefers_l1 = true};
  for (const View& view : pass.operands) add_heads(step.parameters, view);
  add_problem(step.parameters, pass, 1);
  add_new_tokens(step.parameters, pass);
  if (splits) {
    const std::int64_t part_bytes = 4 * (std::int64_t{pass.value_dim()} + 4);
    step.parameters.add_address(planning.plan.reserve(shares * cut_bytes));
    step.parameters.add_address(planning.plan.reserve(2 * shares * group * part_bytes));
  } else {
    step.parameters.add(std::array<std::int64_t, 2>{});
  }
  step.parameters.add(static_cast<std::int32_t>(tasks_per_key_head));
  planning.plan.steps.push_back(step);
  if (!splits) return;

  step.name = "attention_combine";
  step.definitions = config.instantiate("AttentionCombine");
  step.grid[1] = group;
  step.resident_blocks = 1;
  step.prefers_l1 = false;
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
