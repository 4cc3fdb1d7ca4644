// The product of few rows with a linear layer's weights, and what any GEMV may take in.
#include <algorithm>
#include <string>
#include <vector>

#include "backends/webgpu/plan/fusion.hpp"
#include "backends/webgpu/plan/tiles.hpp"
#include "base/arithmetic.hpp"

namespace tenslet::webgpu {
namespace {

constexpr std::int64_t load_bytes = 16;
constexpr std::int64_t min_threads = 32;
/// Shorter columns would leave threads idle, and longer ones may need split-K to fill a device.
constexpr std::int64_t min_depth = 256;
constexpr std::int64_t max_depth = 32'768;

/// A configuration of shaders/gemv.wgsl.
struct DenseGemv {
  std::int64_t rows;
  std::int64_t packets;
  std::int64_t unroll;
  std::int64_t threads;
  std::int64_t rounds;

  double round_work() const {
    return static_cast<double>(threads * unroll * (4 * packets + rows)) * 2 * packet_access_work;
  }
};

std::int64_t weights_per_load(const View& b) {
  return load_bytes / static_cast<std::int64_t>(size_of(b.dtype));
}

DenseGemv choose_gemv(const Planning& planning, bool is_gated) {
  const View& b = planning.inputs[1];
  const std::int64_t loads = b.shape[-2] / weights_per_load(b);
  const std::int64_t rows = power_of_two(planning.inputs[0].shape[-2], max_few_rows);
  const bool is_software = planning.target.is_software;
  // More columns spread the cost of loading several rows.
  const std::int64_t packets = is_gated || (!is_software && rows > 1) ? 2 : 1;
  // On an H200, a 1B Llama's step took 5% longer with 16 loads in flight for a thread than with 8.
  const std::int64_t most_unroll = is_software ? 1 : 2 / packets;
  const std::int64_t unroll = power_of_two(loads / min_threads, most_unroll);
  // The sums of all threads pass through workgroup memory, and each needs four to add it up.
  const std::int64_t most_threads = std::min<std::int64_t>(max_threads, 1024 / (rows * packets));
  const std::int64_t threads =
      std::max({is_software ? 0 : power_of_two(loads / unroll, most_threads), min_threads,
                4 * rows * packets});
  return {rows, packets, unroll, threads, ceil_div(loads, unroll * threads)};
}

/// Binds b as words, which lie along an axis of their own.
void use_words(Space& space) {
  const auto per_word = static_cast<std::int64_t>(4 / size_of(space.operand("b").dtype));
  space.add_axis("word", space.count("depth") / per_word);
  Operand& b = space.operand("b");
  b.dtype = uint32;
  b.along = "word";
  for (std::int64_t& stride : b.strides) stride /= per_word;
  b.strides[space.axes_of({"depth"}).front()] = 0;
  b.strides.back() = 1;
}

}  // namespace

void ProductFusion::add_to(Space& space) const {
  if (norm && norm->weight) space.read("norm_weight", *norm->weight, {{"depth"}}).along = "depth";
}

void ProductFusion::define_in(Step& step) const {
  step.define("has_norm", norm.has_value());
  step.define("has_norm_weight", norm && norm->weight);
  step.define("is_gated", is_gated);
  if (norm) step.add_scalar("epsilon", norm->epsilon);
}

bool can_fuse(const ir::Matmul& /*matmul*/, const Planning& planning, bool is_gated) {
  const View& b = planning.inputs[1];
  const std::int64_t depth = b.shape[-2];
  if (planning.inputs[0].shape[-2] > max_few_rows || is_fp8(b.dtype)) return false;
  if (depth < min_depth || depth > max_depth || b.alignment < load_bytes) return false;
  for (int axis = 0; axis < b.rank(); ++axis) {
    const bool is_depth = axis == b.rank() - 2;
    if (is_depth && b.strides[axis] != 1) return false;
    const std::int64_t pitch = is_depth ? depth : b.strides[axis];
    if (b.shape[axis] > 1 && pitch % weights_per_load(b) != 0) return false;
  }
  const DenseGemv gemv = choose_gemv(planning, is_gated);
  return 4 * depth <= planning.target.operand_bytes() &&
         gemv.rounds <= max_rounds_of(gemv.round_work(), planning.target);
}

void add_fused(const ir::Matmul& matmul, const ProductFusion& fusion, const Planning& planning) {
  const DenseGemv gemv = choose_gemv(planning, fusion.is_gated);
  const DType dtype = planning.inputs[1].dtype;
  std::vector<View> inputs(planning.inputs.begin(), planning.inputs.end());
  narrow(inputs[1], inputs[1].rank() - 1, 0, planning.outputs.front().shape[-1]);
  Space space = matmul_space(planning.with(inputs, planning.outputs));
  space.operand("a").along = "depth";
  use_words(space);
  fusion.add_to(space);
  if (fusion.is_gated) {
    Operand second = space.operand("b");
    second.name = "second_b";
    second.place.offset += planning.inputs[1].strides[-1] * space.count("column") *
                           static_cast<std::int64_t>(size_of(dtype));
    space.operands.push_back(std::move(second));
  }

  for_each_piece("matmul", space, {"batch", "row", "column"}, planning, [&](const Space& piece) {
    const std::int64_t across =
        ceil_div(piece.count("column"), fusion.is_gated ? 4 : 4 * gemv.packets);
    const std::int64_t sums = gemv.rows * gemv.packets + (fusion.norm ? 1 : 0);
    Step& step = add_step("gemv", "gemv.wgsl", piece, planning);
    step.define("weight_dtype", std::string(to_string(dtype)));
    step.define("weight_bytes", static_cast<std::int64_t>(size_of(dtype)));
    step.define("rows", gemv.rows);
    step.define("packets", gemv.packets);
    step.define("unroll", gemv.unroll);
    step.add_parameter("tiles_across", across);
    step.set_main_loop_work(gemv.round_work() * static_cast<double>(gemv.rounds));
    step.set_grid(piece.count("batch") * across, gemv.threads, 16 * sums * gemv.threads);
    fusion.define_in(step);
    add_expression(step, matmul.epilogue, true, fusion.products());
  });
}

}  // namespace tenslet::webgpu
