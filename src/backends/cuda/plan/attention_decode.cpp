// Plans kernels/attention_decode.cuh.
#include <bit>

#include "backends/cuda/plan/attention.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

constexpr std::int64_t vector_bytes = 16;
/// Keys that a team has in flight.
constexpr int in_flight = 4;
constexpr int threads = 256;
constexpr int resident = 3;
/// A block takes as long over this much as a second launch would.
constexpr std::int64_t bytes_worth_a_launch = 64 << 10;

std::int64_t row_bytes(const View& view) {
  return view.shape[-1] * static_cast<std::int64_t>(size_of(view.dtype));
}

}  // namespace

bool is_decode(const AttentionPass& pass) {
  return pass.rows() == 1 && !pass.generator && !pass.statistics &&
         std::ranges::all_of(pass.operands, [](const View& view) {
           return rows_align_to(view, vector_bytes) && row_bytes(view) % vector_bytes == 0 &&
                  row_bytes(view) <= vector_bytes * warp_threads;
         });
}

void add_attention_decode(const AttentionPass& pass, const Planning& planning) {
  const std::int64_t key_bytes = row_bytes(pass.operands[1]);
  const std::int64_t value_bytes = row_bytes(pass.operands[2]);
  const auto lanes = static_cast<int>(
      std::bit_ceil(static_cast<std::uint64_t>(std::max(key_bytes, value_bytes) / vector_bytes)));
  const std::int64_t idle =
      std::int64_t{planning.target.multiprocessors} * resident / pass.sequences();

  const int tile = threads / lanes * in_flight;
  const bool is_long = pass.columns() * (key_bytes + value_bytes) > bytes_worth_a_launch;
  const std::int64_t most = is_long ? std::clamp<std::int64_t>(idle, 1, warp_threads) : 1;
  const std::int64_t split_keys = round_up(ceil_div(pass.columns(), most), tile);
  const std::int64_t splits = ceil_div(pass.columns(), split_keys);

  ConfigPrinter config = attention_config(pass, 1, tile);
  config.number("threads", threads).number("lanes", lanes);
  Step step{.name = "attention_decode",
            .header = "attention_decode.cuh",
            .definitions = config.instantiate("AttentionDecode"),
            .grid = {pass.sequences(), splits, 1},
            .threads = threads,
            .resident_blocks = resident};
  for (const View& view : pass.operands) add_heads(step.parameters, view);
  add_problem(step.parameters, pass, 1);
  if (splits > 1) {
    const std::int64_t count = pass.sequences() * splits * (pass.v_dim + 2);
    step.parameters.add_address(planning.plan.scratch(float32, {count}).place);
  } else {
    step.parameters.add(std::int64_t{0});
  }
  step.parameters.add(static_cast<std::int32_t>(splits));
  step.parameters.add(static_cast<std::int32_t>(split_keys));
  planning.plan.steps.push_back(step);
  if (splits == 1) return;

  step.name = "attention_combine";
  step.definitions = config.instantiate("AttentionCombine");
  step.grid[1] = 1;
  step.threads = pass.value_dim();
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace tenslet::cuda
