#include <algorithm>
#include <numbers>

#include <tenslet/optim.hpp>

#include "base/check.hpp"
#include "optim/for_each_builder.hpp"
#include "optim/rules.hpp"

namespace tenslet::optim {
namespace {

/// The warm-up times `decay(steps)`, in one launch.
template <class Decay>
Tensor schedule(std::string_view operation, const Tensor& steps, std::int64_t warmup_steps,
                const Decay& decay) {
  require(is_float(steps.dtype()) || steps.dtype() == int32,
          "{}: steps must be int32 or a float, but are {}", operation, steps.dtype());
  require(warmup_steps >= 0, "{}: warmup_steps cannot be negative, but is {}", operation,
          warmup_steps);
  ForEachBuilder builder(operation);
  const Term taken = builder.as_float(builder.load({steps}));
  const auto length = static_cast<double>(std::max<std::int64_t>(warmup_steps, 1));
  const Term warmup = minimum((taken + 1) / length, 1);
  Tensor factor = empty(steps.shape(), float32, steps.device());
  builder.store(warmup * decay(taken), {factor});
  builder.run();
  return factor;
}

}  // namespace

Tensor warmup_schedule(const Tensor& steps, std::int64_t warmup_steps) {
  return schedule("warmup_schedule", steps, warmup_steps, [](Term) { return 1.0; });
}

Tensor cosine_schedule(const Tensor& steps, const CosineOptions& options) {
  constexpr std::string_view operation = "cosine_schedule";
  require(options.total_steps >= std::max<std::int64_t>(options.warmup_steps, 1),
          "{}: total_steps must be positive and include the {} warmup_steps, but is {}", operation,
          options.warmup_steps, options.total_steps);
  require_setting(operation, "final_factor", options.final_factor);
  return schedule(operation, steps, options.warmup_steps, [&](Term taken) {
    const auto total = static_cast<double>(options.total_steps);
    const double length = std::max(total - static_cast<double>(options.warmup_steps), 1.0);
    const Term left = minimum(maximum((total - taken) / length, 0), 1);
    // (1 + cos) / 2 as a square, which does not cancel towards the end.
    const Term root = apply(ir::Op::sin, left * (std::numbers::pi / 2));
    const Term falling = options.final_factor + (1 - options.final_factor) * root * root;
    return where(left < 1, falling, 1);
  });
}

}  // namespace tenslet::optim
