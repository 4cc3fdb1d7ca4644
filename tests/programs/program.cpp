#include "programs/builder.hpp"

namespace tenslet::programs {
namespace {

/// Those that fuse with their neighbours are named more than once.
constexpr void (*families[])(Builder&) = {add_view,
                                          add_reshape,
                                          add_cast,
                                          add_join,
                                          add_lookup,
                                          add_rearrangement,
                                          add_rearrangement,
                                          add_indexed_read,
                                          add_indexed_write,
                                          add_indexed_write,
                                          add_ordering,
                                          add_function,
                                          add_function,
                                          add_function,
                                          add_formula,
                                          add_formula,
                                          add_integer_formula,
                                          add_arithmetic,
                                          add_arithmetic,
                                          add_arithmetic,
                                          add_arithmetic,
                                          add_choice,
                                          add_update,
                                          add_update,
                                          add_update,
                                          add_reduction,
                                          add_reduction,
                                          add_statistic,
                                          add_running_sum,
                                          add_softmax,
                                          add_norm,
                                          add_norm,
                                          add_loss,
                                          add_mean_loss,
                                          add_product,
                                          add_product,
                                          add_attention,
                                          add_convolution,
                                          add_pooling,
                                          add_resizing};

}  // namespace

Program generate(std::uint64_t seed) {
  Builder builder(seed);
  for (std::int64_t left = builder.between(2, builder.one_in(5) ? 24 : 9); left > 0; --left) {
    builder.attempt(families[builder.below(std::ssize(families))]);
  }
  return builder.finish();
}

std::string to_string(const Program& program) {
  constexpr const char* paths[] = {"sm90", "mma", "simt"};
  constexpr const char* kinds[] = {"argument ", "captured ", "argument ", "", "", "", ""};
  std::string text =
      fmt::format("program {}, on path {}\n", program.seed, paths[static_cast<int>(program.path)]);
  Evaluation evaluation(0);
  for (std::size_t at = 0; at < program.steps.size(); ++at) {
    const Step& step = program.steps[at];
    text += fmt::format("  v{} = {}{}{}", at, kinds[static_cast<int>(step.kind)],
                        step.is_leaf ? "leaf " : "", step.operation.label);
    evaluation.advance(step);
    for (const std::size_t& operand : step.operands) {
      text += fmt::format("{}v{}", &operand == step.operands.data() ? " (" : ", ", operand);
    }
    const Array& result = evaluation.value(at);
    if (!step.input)
      text += fmt::format(") -> {}{}", to_string(result.dtype()), to_string(result.shape()));
    text += '\n';
  }
  for (const auto [root, gradient] : program.passes) {
    text += fmt::format("  v{}.backward(v{})\n", root, gradient);
  }
  for (const std::size_t leaf : program.updated) {
    text += fmt::format("  v{0} -= {1} * v{0}.grad()\n", leaf, learning_rate);
  }
  text += "  return";
  for (const std::size_t step : program.results) text += fmt::format(" v{}", step);
  return text + '\n';
}

}  // namespace tenslet::programs
