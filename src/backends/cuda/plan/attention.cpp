// Cuts attention and its gradients into passes, and picks their family of kernels.
#include "backends/cuda/plan/attention.hpp"

#include "base/arithmetic.hpp"

namespace tenslet::cuda {
namespace {

/// Kernels count positions and tiles in 32 bits, with room to step past the end.
constexpr std::int64_t max_count = std::int64_t{1} << 29;
/// The most sums that a row can have in one pass: they take half as many registers.
constexpr int max_sums = 256;

/// From the forward pass's inputs.
AttentionPass describe(const ir::Attention& primitive, std::span<const View> inputs) {
  AttentionPass pass{primitive, inputs[0].shape, inputs[1].shape, inputs[2].shape[3]};
  if (primitive.dropout) pass.generator = inputs.back();
  if (inputs.size() > (primitive.dropout ? 4U : 3U)) pass.mask = inputs[3];
  const std::int64_t length = std::max(pass.q[2], pass.k[2]);
  require<UnsupportedError>(
      length <= max_count && pass.sequences() * ceil_div(length, query_padding) <= max_count / 8,
      "attention: CUDA takes at most {} positions, and {} tiles of {} in all, but q is {} and "
      "k is {}",
      max_count, max_count / 8, query_padding, pass.q, pass.k);
  return pass;
}

/// Gives the tensor-core paths operands with aligned rows, by way of copies where they have to.
class Passes {
 public:
  Passes(const ir::Attention& primitive, DType dtype, const Planning& planning)
      : path_(dtype == float32 ? KernelPath::simt : usable_path(primitive.path, planning.target)),
        planning_(planning) {}

  View input(const View& view) const {
    return path_ == KernelPath::simt ? view : with_aligned_rows(view, planning_);
  }

  View output(const View& view) {
    // TMA would fill out a row's last 16 bytes, over whatever lies beside it.
    if (path_ == KernelPath::simt || (has_aligned_rows(view) && view.shape[-1] % 8 == 0))
      return view;
    return copies_.emplace_back(aligned_scratch(view, planning_), view).first;
  }

  void add(const AttentionPass& pass) const {
    if (is_decode(pass)) {
      add_attention_decode(pass, path_, planning_);
    } else {
      add_attention_tiles(pass, path_, planning_);
    }
  }

  void finish() const {
    for (const auto& [scratch, view] : copies_) add_copy(scratch, view, planning_);
  }

 private:
  KernelPath path_;
  const Planning& planning_;
  std::vector<std::pair<View, View>> copies_;
};

/// Plans kernels/attention_preprocess.cuh, and gives the pass its table.
void add_preprocess(AttentionPass& pass, const View& out, const View& out_gradient,
                    const Planning& planning) {
  constexpr int tile_rows = 32;
  constexpr int lanes = 8;
  const std::int64_t padded = round_up(pass.q[2], query_padding);
  pass.terms = planning.plan.scratch(float32, {pass.sequences() * padded * 4});
  pass.operands = {out, out_gradient};

  const int widest = 16 / static_cast<int>(size_of(out.dtype));
  const bool wide =
      pass.v_dim % widest == 0 && rows_align_to(out, 16) && rows_align_to(out_gradient, 16);
  ConfigPrinter config = attention_config(pass, tile_rows, tile_rows);
  config.number("vector_width", wide ? widest : 1);
  Step step{.name = "attention_preprocess",
            .header = "attention_preprocess.cuh",
            .definitions = config.instantiate("AttentionPreprocess"),
            .grid = {pass.sequences() * padded / tile_rows, 1, 1},
            .threads = tile_rows * lanes};
  for (const View& view : pass.operands) add_heads(step.parameters, view);
  add_problem(step.parameters, pass, padded / tile_rows);
  planning.plan.steps.push_back(std::move(step));
}

}  // namespace

void add_attention_tiles(const AttentionPass& pass, KernelPath path, const Planning& planning) {
  if (path == KernelPath::sm90) {
    add_attention_sm90(pass, planning);
  } else {
    add_attention_blocks(pass, path, planning);
  }
}

void add_steps(const ir::Attention& primitive, const Planning& planning) {
  const std::span<const View> inputs = planning.inputs;
  AttentionPass pass = describe(primitive, inputs);
  if (planning.outputs.size() > 1) pass.statistics = planning.outputs[1];
  Passes passes(primitive, inputs[0].dtype, planning);
  pass.operands = {passes.input(inputs[0]), passes.input(inputs[1]), passes.input(inputs[2]),
                   passes.output(planning.outputs[0])};
  passes.add(pass);
  passes.finish();
}

void add_steps(const ir::AttentionGradient& primitive, const Planning& planning) {
  const std::span<const View> inputs = planning.inputs.subspan(3);
  AttentionPass pass = describe(primitive.forward, inputs);
  pass.statistics = planning.inputs[2];
  Passes passes(primitive.forward, inputs[0].dtype, planning);
  const View out_gradient = passes.input(planning.inputs[0]);
  const View q = passes.input(inputs[0]);
  const View k = passes.input(inputs[1]);
  const View v = passes.input(inputs[2]);
  add_preprocess(pass, planning.inputs[1], out_gradient, planning);

  // This pass has no gradient of values to write, so any view fills that place.
  const View q_gradient = passes.output(planning.outputs[0]);
  pass.operands = {q, out_gradient, k, v, q_gradient, q_gradient};
  pass.wants_rows = true;
  pass.wants_values = false;
  passes.add(pass);

  pass.operands = {k,
                   v,
                   q,
                   out_gradient,
                   passes.output(planning.outputs[1]),
                   passes.output(planning.outputs[2])};
  pass.keys_as_rows = true;
  pass.wants_values = pass.dim() + pass.value_dim() <= max_sums;
  passes.add(pass);
  if (!pass.wants_values) {
    pass.wants_rows = false;
    pass.wants_values = true;
    passes.add(pass);
  }
  passes.finish();
}

}  // namespace tenslet::cuda
