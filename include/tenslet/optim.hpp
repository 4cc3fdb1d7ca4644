// Optimizers, clipping, schedules and loss scaling. All that changes from step to step lives on the
// device, so none of it waits for the host, and all of it may be called inside `compile`:
//
//     optim::AdamW optimizer(model.parameters(), {.lr = 6e-4});
//     auto step = compile([&](Tensor x, Tensor y) {
//       Tensor loss = cross_entropy(model(x), y);
//       loss.backward();
//       Tensor factor = optim::cosine_schedule(optimizer.steps(), {.total_steps = 1000});
//       optimizer.step({.max_grad_norm = 1.0, .lr_factor = factor});
//       optimizer.zero_grad();
//       return loss;
//     });
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/io.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet::optim {

// The settings of a group of parameters. Their meanings and defaults are PyTorch's. One that is out
// of range makes the optimizer that is given it throw ArgumentError.

struct TENSLET_API SGDOptions {
  double lr = 1e-3;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
  bool maximize = false;
};

struct TENSLET_API AdamOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 0;
  bool amsgrad = false;
  bool maximize = false;
};

struct TENSLET_API AdamWOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-8;
  double weight_decay = 1e-2;
  bool amsgrad = false;
  bool maximize = false;
};

struct TENSLET_API RMSpropOptions {
  double lr = 1e-2;
  double alpha = 0.99;
  double eps = 1e-8;
  double weight_decay = 0;
  double momentum = 0;
  bool centered = false;
  bool maximize = false;
};

struct TENSLET_API AdagradOptions {
  double lr = 1e-2;
  double lr_decay = 0;
  double weight_decay = 0;
  double initial_accumulator_value = 0;
  double eps = 1e-10;
  bool maximize = false;
};

/// The update is Adam's plus `weight_decay` times the weights. For each tensor it is scaled by
/// |weights| / |update|, or by 1 where either is zero.
struct TENSLET_API LambOptions {
  double lr = 1e-3;
  std::array<double, 2> betas{0.9, 0.999};
  double eps = 1e-6;
  double weight_decay = 0;
  bool maximize = false;
};

struct StepOptions {
  /// Steps as if `clip_grad_norm` had been called, but only reads the gradients, and never rounds.
  std::optional<double> max_grad_norm{};
  /// A float tensor of one element, such as a schedule's, that multiplies every learning rate.
  Tensor lr_factor{};
};

/// What all optimizers do. Like a module it is a handle: copies share their state.
///
/// Parameters are float leaves on one device, and may be any views that do not overlap. One that is
/// given twice in a group is stepped once. Its state is float32, and is made when it first has a
/// gradient. A half-precision parameter also gets a float32 master, of which it is the rounding.
/// Wherever a step finds that it no longer is, as after loading weights, the parameter wins.
class TENSLET_API Optimizer {
 public:
  Optimizer(const Optimizer&) = default;
  Optimizer& operator=(const Optimizer&) = default;
  virtual ~Optimizer();

  /// Updates the parameters that have a gradient. The others, and their step counts, stay as they
  /// are. With `max_grad_norm` it returns the norm before clipping, and otherwise a tensor that is
  /// not defined. Throws ArgumentError, and changes nothing, if a parameter is on another device
  /// than the state, or has changed its shape. On a GPU, it changes nothing while an index out of
  /// range has yet to be reported.
  Tensor step(const StepOptions& options = {}) const;

  /// Clears the gradients, which are then not defined.
  void zero_grad() const;

  std::size_t group_count() const;
  /// Each parameter once, group after group.
  std::vector<Tensor> parameters() const;
  Device device() const;

  /// A group's learning rate itself: a float32 scalar on the device.
  Tensor lr(std::size_t group = 0) const;
  /// Sets the learning rate of one group, or of all. A compiled step follows it with no new trace.
  void set_lr(double lr, std::optional<std::size_t> group = {}) const;
  /// The same from a float tensor of one element, whose value is not checked.
  void set_lr(const Tensor& lr, std::optional<std::size_t> group = {}) const;

  /// How many steps were taken, and not skipped: an int32 scalar on the device.
  Tensor steps() const;

  /// The state itself, not copies: "steps", "group.G.lr", "group.G.steps" with a count for each of
  /// the group's parameters, and "state.P.NAME", where P is a position in `parameters()` and NAME
  /// is "master" or one of PyTorch's, such as "exp_avg". "optimizer.KIND" names the
  /// optimizer, as "optimizer.AdamW" does. Other settings are not in it.
  NamedTensors state_dict() const;

  /// Copies the values in from any device, so compiled functions see them. Throws ArgumentError,
  /// and changes nothing, if they name another kind of optimizer, or if any other keys are missing,
  /// extra or misshapen, which it lists. Waits.
  void load_state_dict(const NamedTensors& values) const;

  /// Moves the state, and not the parameters. If it throws, nothing has changed.
  const Optimizer& to(Device device) const;

  /// For the library's own use.
  struct State;
  State& state() const { return *state_; }

 protected:
  Optimizer();

 private:
  std::shared_ptr<State> state_;
};

/// An optimizer whose groups have settings of this type.
template <class GroupOptions>
class TENSLET_API OptimizerWith : public Optimizer {
 public:
  using Options = GroupOptions;

  /// Makes the first group, which may not be empty.
  explicit OptimizerWith(const std::vector<Tensor>& parameters, const Options& options = {});

  /// Adds parameters that have settings of their own, and returns the group's number. Throws
  /// ArgumentError if one of them is in another group.
  std::size_t add_group(const std::vector<Tensor>& parameters, const Options& options) const;
};

using SGD = OptimizerWith<SGDOptions>;
using Adam = OptimizerWith<AdamOptions>;
using AdamW = OptimizerWith<AdamWOptions>;
using RMSprop = OptimizerWith<RMSpropOptions>;
using Adagrad = OptimizerWith<AdagradOptions>;
using Lamb = OptimizerWith<LambOptions>;

/// The Euclidean norm of all the gradients together, as a float32 scalar on their device.
TENSLET_API Tensor grad_norm(const std::vector<Tensor>& parameters);

/// Multiplies the gradients by min(1, max_norm / (norm + 1e-6)), and returns the norm that they
/// had.
TENSLET_API Tensor clip_grad_norm(const std::vector<Tensor>& parameters, double max_norm);

// Schedules. Each takes a tensor of the steps taken so far, and gives a float32 factor for the
// next.

/// min(1, (steps + 1) / warmup_steps), or 1 without a warm-up.
TENSLET_API Tensor warmup_schedule(const Tensor& steps, std::int64_t warmup_steps);

struct CosineOptions {
  std::int64_t warmup_steps = 0;
  /// The warm-up included.
  std::int64_t total_steps = 0;
  double final_factor = 0;
};

/// The warm-up, then half a cosine from 1 to `final_factor`, where it stays from `total_steps` on.
TENSLET_API Tensor cosine_schedule(const Tensor& steps, const CosineOptions& options);

struct LossScalerOptions {
  double init_scale = 65536;
  double growth_factor = 2;
  double backoff_factor = 0.5;
  /// How many steps in a row must be finite for the scale to grow.
  std::int64_t growth_interval = 2000;
};

/// Keeps float16 gradients from underflowing. It is a handle: copies share their state.
///
///     scaler.scale(loss).backward();
///     scaler.step(optimizer, {.max_grad_norm = 1.0});
class TENSLET_API LossScaler {
 public:
  using Options = LossScalerOptions;

  explicit LossScaler(const Options& options = {}, Device device = default_device());
  LossScaler(const LossScaler&) = default;
  LossScaler& operator=(const LossScaler&) = default;

  /// The loss, as float32, times the scale.
  Tensor scale(const Tensor& loss) const;

  /// Steps with the gradients divided by the scale, which is then adjusted. If any is not finite,
  /// the parameters, state and step counts stay as they are. Returns the norm of the divided
  /// gradients before clipping, which is then not finite either. The gradients are only read.
  Tensor step(const Optimizer& optimizer, const StepOptions& options = {}) const;
  /// The same for optimizers that share a loss. They have one norm, and step or skip together.
  Tensor step(const std::vector<Optimizer>& optimizers, const StepOptions& options = {}) const;

  /// The scale itself: a float32 scalar on the device.
  Tensor current_scale() const;

  /// As an optimizer's. The keys are "scale" and "finite_steps".
  NamedTensors state_dict() const;
  void load_state_dict(const NamedTensors& values) const;
  const LossScaler& to(Device device) const;

 private:
  Options options_;
  Tensor scale_;
  Tensor finite_steps_;
};

}  // namespace tenslet::optim
