// Each optimizer against its published algorithm in float64.
#include <algorithm>
#include <array>
#include <functional>

#include "optim/support.hpp"

namespace tenslet::optim {
namespace {

using Doubles = std::vector<double>;

/// One element's weight and state.
struct Cell {
  double weight = 0;
  double first = 0;
  double second = 0;
  double third = 0;
};

double gradient_of(const auto& options, const Cell& cell, double gradient) {
  return (options.maximize ? -gradient : gradient) + options.weight_decay * cell.weight;
}

double adam_ratio(const auto& options, Cell& cell, double gradient, int step, bool amsgrad) {
  const auto [beta1, beta2] = options.betas;
  cell.first = beta1 * cell.first + (1 - beta1) * gradient;
  cell.second = beta2 * cell.second + (1 - beta2) * gradient * gradient;
  cell.third = amsgrad ? std::max(cell.third, cell.second) : cell.second;
  return cell.first / (1 - std::pow(beta1, step)) /
         (std::sqrt(cell.third / (1 - std::pow(beta2, step))) + options.eps);
}

void advance(const SGDOptions& options, Cell& cell, double gradient, int step) {
  gradient = gradient_of(options, cell, gradient);
  if (options.momentum != 0) {
    cell.first =
        step == 1 ? gradient : options.momentum * cell.first + (1 - options.dampening) * gradient;
    gradient = options.nesterov ? gradient + options.momentum * cell.first : cell.first;
  }
  cell.weight -= options.lr * gradient;
}

void advance(const AdamOptions& options, Cell& cell, double gradient, int step) {
  gradient = gradient_of(options, cell, gradient);
  cell.weight -= options.lr * adam_ratio(options, cell, gradient, step, options.amsgrad);
}

void advance(const AdamWOptions& options, Cell& cell, double gradient, int step) {
  cell.weight *= 1 - options.lr * options.weight_decay;
  if (options.maximize) gradient = -gradient;
  cell.weight -= options.lr * adam_ratio(options, cell, gradient, step, options.amsgrad);
}

void advance(const RMSpropOptions& options, Cell& cell, double gradient, int /*step*/) {
  gradient = gradient_of(options, cell, gradient);
  cell.first = options.alpha * cell.first + (1 - options.alpha) * gradient * gradient;
  if (options.centered) cell.second = options.alpha * cell.second + (1 - options.alpha) * gradient;
  const double spread = std::sqrt(cell.first - cell.second * cell.second) + options.eps;
  cell.third = options.momentum * cell.third + gradient / spread;
  cell.weight -= options.lr * cell.third;
}

void advance(const AdagradOptions& options, Cell& cell, double gradient, int step) {
  gradient = gradient_of(options, cell, gradient);
  cell.first += gradient * gradient;
  const double lr = options.lr / (1 + (step - 1) * options.lr_decay);
  cell.weight -=
      lr * gradient / (std::sqrt(options.initial_accumulator_value + cell.first) + options.eps);
}

void advance_all(const auto& options, std::vector<Cell>& cells, const Floats& gradients, int step) {
  for (std::size_t at = 0; at < cells.size(); ++at)
    advance(options, cells[at], gradients[at], step);
}

void advance_all(const LambOptions& options, std::vector<Cell>& cells, const Floats& gradients,
                 int step) {
  Doubles updates;
  double weight_norm = 0;
  double update_norm = 0;
  for (std::size_t at = 0; at < cells.size(); ++at) {
    const double gradient = options.maximize ? -gradients[at] : gradients[at];
    updates.push_back(adam_ratio(options, cells[at], gradient, step, false) +
                      options.weight_decay * cells[at].weight);
    weight_norm = std::hypot(weight_norm, cells[at].weight);
    update_norm = std::hypot(update_norm, updates.back());
  }
  const double trust = weight_norm > 0 && update_norm > 0 ? weight_norm / update_norm : 1;
  for (std::size_t at = 0; at < cells.size(); ++at) {
    cells[at].weight -= options.lr * trust * updates[at];
  }
}

/// Ten steps on a tensor of 1,500 elements and two more. A half is judged by its master.
template <class Options>
void expect_reference(const Options& options, DType dtype = float32) {
  const Tensors parameters{noise({30, 50}, 1, dtype), noise({7}, 2, dtype),
                           noise({4100}, 3, dtype)};
  const OptimizerWith<Options> optimizer(parameters, options);
  std::vector<std::vector<Cell>> cells(parameters.size());
  for (std::size_t at = 0; at < cells.size(); ++at) {
    for (const float weight : floats(parameters[at])) cells[at].push_back({weight});
  }
  for (int step = 1; step <= 10; ++step) {
    draw_gradients(parameters, step);
    optimizer.step();
    for (std::size_t at = 0; at < cells.size(); ++at) {
      advance_all(options, cells[at], floats(parameters[at].grad()), step);
    }
  }
  for (std::size_t at = 0; at < cells.size(); ++at) {
    Tensor got = parameters[at];
    if (dtype != float32) {
      got = optimizer.state_dict().at("state." + std::to_string(at) + ".master");
      EXPECT_EQ(floats(parameters[at]), floats(got.to(dtype)));
    }
    const Floats values = floats(got);
    for (std::size_t element = 0; element < values.size(); ++element) {
      ASSERT_NEAR(values[element], cells[at][element].weight, 1e-5) << at << ", " << element;
    }
  }
}

#define EXPECT_REFERENCE(...)      \
  {                                \
    SCOPED_TRACE(#__VA_ARGS__);    \
    expect_reference(__VA_ARGS__); \
  }

TEST_ON_EVERY_BACK_END(Formulas);

TEST_P(Formulas, SGD) {
  EXPECT_REFERENCE(SGDOptions{});
  EXPECT_REFERENCE(SGDOptions{.lr = 0.1, .weight_decay = 0.1, .maximize = true});
  EXPECT_REFERENCE(SGDOptions{.lr = 0.1, .momentum = 0.9});
  EXPECT_REFERENCE(SGDOptions{.lr = 0.1, .momentum = 0.9, .dampening = 0.3});
  EXPECT_REFERENCE(SGDOptions{.lr = 0.1, .momentum = 0.8, .weight_decay = 0.1, .nesterov = true});
  EXPECT_REFERENCE(SGDOptions{}, float16);
}

TEST_P(Formulas, Adam) {
  EXPECT_REFERENCE(AdamOptions{});
  EXPECT_REFERENCE(AdamOptions{.lr = 0.1});
  EXPECT_REFERENCE(AdamOptions{.lr = 0.1, .betas = {0, 0.5}, .eps = 0.01});
  EXPECT_REFERENCE(AdamOptions{.lr = 0.01, .weight_decay = 0.1, .maximize = true});
  EXPECT_REFERENCE(AdamOptions{.lr = 0.1, .betas = {0.8, 0.6}, .amsgrad = true});
}

TEST_P(Formulas, AdamW) {
  EXPECT_REFERENCE(AdamWOptions{});
  EXPECT_REFERENCE(AdamWOptions{.lr = 0.1, .betas = {0.99, 0.99999}, .weight_decay = 0.5});
  EXPECT_REFERENCE(AdamWOptions{.lr = 0.1, .betas = {0.8, 0.6}, .amsgrad = true, .maximize = true});
  EXPECT_REFERENCE(AdamWOptions{}, bfloat16);
}

TEST_P(Formulas, RMSprop) {
  EXPECT_REFERENCE(RMSpropOptions{});
  EXPECT_REFERENCE(
      RMSpropOptions{.alpha = 0.9, .eps = 0.01, .weight_decay = 0.1, .maximize = true});
  EXPECT_REFERENCE(RMSpropOptions{.centered = true});
  EXPECT_REFERENCE(RMSpropOptions{.momentum = 0.9});
  EXPECT_REFERENCE(RMSpropOptions{.momentum = 0.5, .centered = true}, bfloat16);
}

TEST_P(Formulas, Adagrad) {
  EXPECT_REFERENCE(AdagradOptions{});
  EXPECT_REFERENCE(AdagradOptions{.lr = 0.1, .lr_decay = 0.3, .initial_accumulator_value = 2});
  EXPECT_REFERENCE(AdagradOptions{.lr = 0.1, .weight_decay = 0.1, .eps = 0.01, .maximize = true});
}

TEST_P(Formulas, Lamb) {
  EXPECT_REFERENCE(LambOptions{});
  EXPECT_REFERENCE(
      LambOptions{.lr = 0.05, .betas = {0.8, 0.9}, .weight_decay = 0.1, .maximize = true});
  EXPECT_REFERENCE(LambOptions{}, bfloat16);
}

TEST_P(Formulas, LambScalesEachTensorByItsOwnNorms) {
  const Tensors parameters{with_gradient({3, 4}, {2, -2}), with_gradient({0, 0}, {2, -2}),
                           with_gradient({3, 4}, {0, 0})};
  Lamb(parameters, {.lr = 0.1}).step();
  EXPECT_TRUE(is_close(parameters[0], tensor(Floats{2.646447F, 4.353553F}), 1e-6F));
  EXPECT_TRUE(is_close(parameters[1], tensor(Floats{-0.1F, 0.1F}), 1e-6F));
  EXPECT_EQ(floats(parameters[2]), (Floats{3, 4}));
}

TEST_P(Formulas, LambScalesWhereItsSquaresOverflowOrVanish) {
  struct Sizes {
    float weights;
    float gradient;
    double decay = 0;
  };
  // In the last, the ratio of the norms is itself out of range.
  for (const auto& [size, gradient, decay] : {Sizes{1e20F, 2},
                                              {7e37F, 2},
                                              {1e-30F, 2},
                                              {1, 1e-30F},
                                              {1e30F, 0, 1},
                                              {1e-36F, 1e-30F},
                                              {1e30F, 1e-30F}}) {
    const Floats start{3 * size, 4 * size};
    const Floats gradients{gradient, -gradient};
    const Tensors parameters{with_gradient(start, gradients), with_gradient(start, gradients),
                             with_gradient(start, gradients)};
    const Lamb alone({parameters[0]}, {.lr = 0.1, .weight_decay = decay});
    const Lamb together({parameters[1], parameters[2]}, {.lr = 0.1, .weight_decay = decay});
    alone.step();
    compile([&] { together.step(); })();
    const Floats expected = decay == 0 ? Floats{2.646447F, 4.353553F} : Floats{2.7F, 3.6F};
    for (const Tensor& weights : parameters) {
      EXPECT_NEAR(floats(weights)[0] / size, expected[0], 1e-5) << size << " " << gradient;
      EXPECT_NEAR(floats(weights)[1] / size, expected[1], 1e-5) << size << " " << gradient;
    }
  }
}

TEST_P(Formulas, DecayTellsAdamFromAdamWAndLambFromBoth) {
  const Tensors parameters{with_gradient({3}, {1}), with_gradient({3}, {1}),
                           with_gradient({3}, {1})};
  Adam({parameters[0]}, {.lr = 0.1, .weight_decay = 0.5}).step();
  AdamW({parameters[1]}, {.lr = 0.1, .weight_decay = 0.5}).step();
  Lamb({parameters[2]}, {.lr = 0.1, .weight_decay = 0.5}).step();
  EXPECT_NEAR(parameters[0].item(), 2.9, 1e-6);
  EXPECT_NEAR(parameters[1].item(), 2.75, 1e-6);
  EXPECT_NEAR(parameters[2].item(), 2.7, 1e-6);
}

TEST_P(Formulas, AMasterKeepsWhatAHalfWouldLose) {
  const Tensor weight = with_gradient({1}, {1}, bfloat16);
  const AdamW optimizer({weight}, {.lr = 1e-3, .weight_decay = 0});
  for (int step = 0; step < 100; ++step) optimizer.step();
  EXPECT_EQ(weight.item(), 0.8984375F);
}

TEST_P(Formulas, ASteadyGradientLeavesCentredRMSpropFinite) {
  const Tensor weights = with_gradient(Floats(64), noise(64, 1));
  const RMSprop optimizer({weights}, {.alpha = 0.3, .centered = true});
  for (int step = 0; step < 30; ++step) optimizer.step();
  EXPECT_EQ(ints(isfinite(weights)), Ints(64, 1));
}

TEST_P(Formulas, CentredRMSpropStandsStillOnceItsSquaresOverflow) {
  const Tensor weights = with_gradient({1, 1}, {1e20F, -1e30F});
  const RMSprop optimizer({weights}, {.centered = true});
  const auto step = compile([&] { optimizer.step(); });
  for (int round = 0; round < 20; ++round) {
    optimizer.step();
    step();
  }
  // PyTorch's.
  EXPECT_TRUE(is_close(weights, tensor(Floats{0.7690F, 1}), 1e-4F));
}

TEST_P(Formulas, SettingsOutOfRangeAreRefused) {
  const Tensors one{zeros({1})};
  EXPECT_REFUSED(SGD(one, {.lr = -1}), "SGD: lr must be");
  EXPECT_REFUSED(SGD(one, {.lr = 1e39}), "lr must be a finite float32");
  EXPECT_REFUSED(SGD(one, {.momentum = -0.1}), "momentum");
  EXPECT_REFUSED(SGD(one, {.dampening = 1.5}), "dampening");
  EXPECT_REFUSED(SGD(one, {.nesterov = true}), "nesterov needs a momentum");
  EXPECT_REFUSED(Adam(one, {.lr = NAN}), "Adam: lr");
  EXPECT_REFUSED(Adam(one, {.betas = {0.9, 1}}), "betas must be in [0, 1)");
  EXPECT_REFUSED(AdamW(one, {.weight_decay = -1}), "AdamW: weight_decay");
  EXPECT_REFUSED(Lamb(one, {.eps = -1}), "Lamb: eps");
  EXPECT_REFUSED(RMSprop(one, {.alpha = 1.1}), "alpha");
  EXPECT_REFUSED(Adagrad(one, {.lr_decay = -1}), "lr_decay");
  EXPECT_REFUSED(Adagrad(one, {.initial_accumulator_value = -1}), "initial_accumulator_value");
  EXPECT_REFUSED(SGD(one).set_lr(-1), "lr must be");
  EXPECT_REFUSED(SGD(one).set_lr(zeros({2})), "one element");
  EXPECT_REFUSED(SGD(one).set_lr(1, 1), "no group 1");
  EXPECT_REFUSED(SGD(one).step({.max_grad_norm = -1}), "the largest norm cannot be -1");
  EXPECT_REFUSED(SGD(one).step({.lr_factor = zeros({}, int32)}), "lr_factor");
}

}  // namespace
}  // namespace tenslet::optim
