// The formulas. A setting of zero leaves its term out, as in PyTorch, so it costs no arithmetic and
// no state. Differences such as 1 - beta are taken in doubles, before they are rounded.
#include "optim/rules.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/check.hpp"

namespace tenslet::optim {
namespace {

/// What every optimizer is given.
template <class Options>
class RuleWith : public Rule {
 protected:
  RuleWith(std::string_view optimizer, const Options& options) : options_(options) {
    name = optimizer;
    require_setting(name, "lr", options.lr);
    require_setting(name, "weight_decay", options.weight_decay);
  }

  Term descent(const Element& element) const {
    return options_.maximize ? apply(ir::Op::negate, element.gradient) : element.gradient;
  }

  Term with_decay(Term term, const Element& element) const {
    return options_.weight_decay == 0 ? term : term + options_.weight_decay * element.weight;
  }

  Options options_;
};

Term moving_average(Term average, Term value, double decay) {
  return decay * average + (1 - decay) * value;
}

/// The weight goes in before the second factor, where it may save the product from overflow.
Term moving_square(Term average, Term value, double decay) {
  return decay * average + (1 - decay) * value * value;
}

/// 1 - beta^step. Taken as written, float32 would keep four digits of 1 - 0.999.
Term bias_correction(double beta, Term step) {
  // Below this, exp is zero. It keeps the logarithm of a beta of zero finite.
  constexpr double lowest_power = -200;
  const Term x = step * std::max(std::log(beta), lowest_power);
  // (e^x - 1) / x by its series, whose next term is under 1e-8 from x = -0.5 on.
  Term series = 1 + x * (1.0 / 8);
  for (int order = 7; order > 1; --order) series = 1 + x * (1.0 / order) * series;
  const Term near_zero = apply(ir::Op::negate, x * series);
  const Term far = 1 - apply(ir::Op::exp, x);
  return where(x < -0.5, far, near_zero);
}

class SGDRule final : public RuleWith<SGDOptions> {
 public:
  explicit SGDRule(const SGDOptions& options) : RuleWith("SGD", options) {
    require_setting(name, "momentum", options.momentum);
    require(options.dampening >= 0 && options.dampening <= 1,
            "SGD: dampening must be in [0, 1], but is {}", options.dampening);
    require(!options.nesterov || (options.momentum > 0 && options.dampening == 0),
            "SGD: nesterov needs a momentum and no dampening, but they are {} and {}",
            options.momentum, options.dampening);
    if (options.momentum != 0) slots = {{"momentum_buffer"}};
  }

  std::vector<Term> coefficients(Term lr, Term step) const override {
    if (slots.empty()) return {lr};
    // The buffer starts at zero, and takes the first gradient undamped.
    return {lr, where(equal(step, 1), 1, 1 - options_.dampening)};
  }

  Term direction(Element& element) const override {
    const Term gradient = with_decay(descent(element), element);
    if (slots.empty()) return gradient;
    Term& buffer = element.state[0];
    const Term kept = options_.momentum * buffer;
    buffer = kept + element.coefficients[1] * gradient;
    return options_.nesterov ? gradient + options_.momentum * buffer : buffer;
  }
};

/// Where weight decay enters: the gradient, or the direction.
enum class Decay : std::uint8_t { coupled, decoupled };

class AdamRule final : public RuleWith<AdamOptions> {
 public:
  AdamRule(std::string_view optimizer, const AdamOptions& options, Decay decay)
      : RuleWith(optimizer, options), decay_(decay) {
    require_setting(name, "eps", options.eps);
    for (const double beta : options.betas) {
      require(beta >= 0 && beta < 1, "{}: betas must be in [0, 1), but are {} and {}", name,
              options.betas[0], options.betas[1]);
    }
    slots = {{"exp_avg"}, {"exp_avg_sq"}};
    if (options.amsgrad) slots.push_back({"max_exp_avg_sq"});
  }

  std::vector<Term> coefficients(Term lr, Term step) const override {
    return {lr, 1 / bias_correction(options_.betas[0], step),
            1 / sqrt(bias_correction(options_.betas[1], step))};
  }

  Term direction(Element& element) const override {
    Term gradient = descent(element);
    if (decay_ == Decay::coupled) gradient = with_decay(gradient, element);
    std::vector<Term>& state = element.state;
    state[0] = moving_average(state[0], gradient, options_.betas[0]);
    state[1] = moving_square(state[1], gradient, options_.betas[1]);
    if (options_.amsgrad) state[2] = maximum(state[2], state[1]);
    const Term spread = sqrt(state.back()) * element.coefficients[2] + options_.eps;
    const Term ratio = state[0] * element.coefficients[1] / spread;
    return decay_ == Decay::decoupled ? with_decay(ratio, element) : ratio;
  }

 private:
  Decay decay_;
};

class RMSpropRule final : public RuleWith<RMSpropOptions> {
 public:
  explicit RMSpropRule(const RMSpropOptions& options) : RuleWith("RMSprop", options) {
    require_setting(name, "eps", options.eps);
    require_setting(name, "momentum", options.momentum);
    require(options.alpha >= 0 && options.alpha <= 1, "RMSprop: alpha must be in [0, 1], but is {}",
            options.alpha);
    slots = {{"square_avg"}};
    if (options.centered) slots.push_back({"grad_avg"});
    if (options.momentum != 0) slots.push_back({"momentum_buffer"});
  }

  Term direction(Element& element) const override {
    const Term gradient = with_decay(descent(element), element);
    std::vector<Term>& state = element.state;
    state[0] = moving_square(state[0], gradient, options_.alpha);
    Term variance = state[0];
    if (options_.centered) {
      state[1] = moving_average(state[1], gradient, options_.alpha);
      // Where both squares have overflowed, the difference is infinite and not NaN.
      const Term centre = minimum(state[1] * state[1], std::numeric_limits<float>::max());
      // Under a steady gradient, rounding can take the difference below zero.
      variance = maximum(variance - centre, 0);
    }
    const Term ratio = gradient / (sqrt(variance) + options_.eps);
    if (options_.momentum == 0) return ratio;
    state.back() = options_.momentum * state.back() + ratio;
    return state.back();
  }
};

class AdagradRule final : public RuleWith<AdagradOptions> {
 public:
  explicit AdagradRule(const AdagradOptions& options) : RuleWith("Adagrad", options) {
    require_setting(name, "eps", options.eps);
    require_setting(name, "lr_decay", options.lr_decay);
    require_setting(name, "initial_accumulator_value", options.initial_accumulator_value);
    slots = {{"sum", options.initial_accumulator_value}};
  }

  std::vector<Term> coefficients(Term lr, Term step) const override {
    return {lr / (1 + (step - 1) * options_.lr_decay)};
  }

  Term direction(Element& element) const override {
    const Term gradient = with_decay(descent(element), element);
    Term& sum = element.state[0];
    sum = sum + gradient * gradient;
    return gradient / (sqrt(sum) + options_.eps);
  }
};

template <class Options>
AdamOptions as_adam(const Options& options, bool amsgrad) {
  return {.lr = options.lr,
          .betas = options.betas,
          .eps = options.eps,
          .weight_decay = options.weight_decay,
          .amsgrad = amsgrad,
          .maximize = options.maximize};
}

}  // namespace

void require_setting(std::string_view operation, std::string_view setting, double value) {
  require(value >= 0 && value <= std::numeric_limits<float>::max(),
          "{}: {} must be a finite float32 that is not negative, but is {}", operation, setting,
          value);
}

std::unique_ptr<Rule> make_rule(const SGDOptions& options) {
  return std::make_unique<SGDRule>(options);
}

std::unique_ptr<Rule> make_rule(const AdamOptions& options) {
  return std::make_unique<AdamRule>("Adam", options, Decay::coupled);
}

std::unique_ptr<Rule> make_rule(const AdamWOptions& options) {
  return std::make_unique<AdamRule>("AdamW", as_adam(options, options.amsgrad), Decay::decoupled);
}

std::unique_ptr<Rule> make_rule(const RMSpropOptions& options) {
  return std::make_unique<RMSpropRule>(options);
}

std::unique_ptr<Rule> make_rule(const AdagradOptions& options) {
  return std::make_unique<AdagradRule>(options);
}

std::unique_ptr<Rule> make_rule(const LambOptions& options) {
  auto rule = std::make_unique<AdamRule>("Lamb", as_adam(options, false), Decay::decoupled);
  rule->scales_by_trust = true;
  return rule;
}

}  // namespace tenslet::optim
