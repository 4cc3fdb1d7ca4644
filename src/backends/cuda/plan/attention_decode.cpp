// Plans kernels/attention_decode.cuh.
#include <bit>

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
    return {fmt::format("MmaDecodeWarp<{}, {}>", heads, keys), keys, widest <= 128 ? 3 : 2};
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
  // The kernel steps through sixteen rows in 32 bits.
  const auto suits = [&](const View& view) {
    const bool is_near = view.shape[2] == 1 || (view.strides[2] >= 0 && view.strides[2] < 1 << 27);
    return is_near && has_aligned_runs(view, width);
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

  const bool splits =
      choose(std::vector{0, 1}, planning, [&](int is_split) {
        if (is_split != 0) {
          return estimated_time(shares, ceil_div(tasks * steps, shares), target) + split_cost;
        }
        // The lengths in a KV cache are not known here, and one may be far longer than the others.
        const auto straggler = static_cast<double>(pass.paging && steps > 4 ? tasks * steps : 0);
        return estimated_time(tasks - tasks % places, steps, target) +
               estimated_time(tasks % places, steps, target) + straggler;
      }) != 0;

  ConfigPrinter config = attention_config(pass, 1, static_cast<int>(warps * warp.keys));
  config.type("Warp", warp.type)
      .number("threads", std::int64_t{warps} * warp_threads)
      .number("group", group)
      .flag("splits", splits);
  if (pass.paging) config.number("width", write_width(pass));
  Step step{.name = "attention_decode",
            .header = "attention_decode.cuh",
            .definitions = config.instantiate("AttentionDecode"),
            .grid = {splits ? shares : tasks, 1, 1},
            .threads = warps * warp_threads,
            .resident_blocks = warp.resident};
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
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
