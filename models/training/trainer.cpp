// A Trainer's steps.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include <tenslet/compact_masters.hpp>
#include <tenslet/convolution_layers.hpp>
#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"
#include "random.hpp"
#include "training/trainer_state.hpp"

namespace tenslet::models {
namespace {

using distributed::ReduceOp;

std::int64_t divide_up(std::int64_t count, std::int64_t parts) { return 1 + (count - 1) / parts; }

/// One of some nearly equal parts, of which the larger come first.
std::span<const std::int64_t> part_of(std::span<const std::int64_t> rows, std::int64_t part,
                                      std::int64_t parts) {
  const std::int64_t size = std::ssize(rows) / parts;
  const std::int64_t larger = std::ssize(rows) % parts;
  return rows.subspan(part * size + std::min(part, larger), size + (part < larger ? 1 : 0));
}

const TrainerOptions& checked(const TrainerOptions& options) {
  if (options.batch < 1 || options.length < 1 || options.batch > INT32_MAX / options.length ||
      options.micro_batch.value_or(1) < 1) {
    fail<ArgumentError>(
        "training: expected a batch, a length and a micro-batch of at least 1, and fewer than 2^31 "
        "tokens in a batch, but got {}, {} and {}",
        options.batch, options.length, options.micro_batch.value_or(options.batch));
  }
  if (!(options.max_grad_norm >= 0)) {
    fail<ArgumentError>(
        "training: expected a max_grad_norm that is positive, or 0 for no clipping, but got {}",
        options.max_grad_norm);
  }
  return options;
}

std::int64_t steps_of(const TrainerOptions& options, std::int64_t rows) {
  if (options.epochs && options.steps != 0) {
    fail<ArgumentError>("training: expected either steps or epochs, but got both");
  }
  const double steps = options.epochs ? std::ceil(*options.epochs * static_cast<double>(rows) /
                                                  static_cast<double>(options.batch))
                                      : static_cast<double>(options.steps);
  if (!(steps >= 1 && steps <= INT32_MAX)) {
    fail<ArgumentError>("training: expected from 1 to 2^31 - 1 steps, but got {}", steps);
  }
  return static_cast<std::int64_t>(steps);
}

bool has_lora(const nn::Module& model) {
  return std::ranges::any_of(model.named_parameters(),
                             [](const auto& entry) { return entry.first.ends_with("lora_A"); });
}

bool decays(const Tensor& parameter) { return parameter.rank() >= 2; }

/// Matrices first, and each kind in the order of its names. A tied parameter has the first of
/// those.
nn::Named<Tensor> optimized_parameters(const nn::Module& model, bool leaves_out_frozen) {
  std::set<const void*> unnamed;
  for (const Tensor& parameter : model.parameters()) {
    if (parameter.requires_grad() || !leaves_out_frozen) unnamed.insert(&parameter.state());
  }
  nn::Named<Tensor> parameters;
  for (const auto& [name, tensor] : model.state_dict()) {
    if (unnamed.erase(&tensor.state()) > 0) parameters.emplace_back(name, tensor);
  }
  if (std::ranges::none_of(model.parameters(), &Tensor::requires_grad)) {
    fail<ArgumentError>("training: all the model's parameters are frozen");
  }
  std::stable_partition(parameters.begin(), parameters.end(),
                        [](const auto& entry) { return decays(entry.second); });
  return parameters;
}

/// Casts the model, whose earlier values become the masters.
optim::AdamW cast_and_make_optimizer(nn::Module& model, const nn::Named<Tensor>& parameters,
                                     const TrainerOptions& options, bool shards) {
  NamedTensors masters;
  for (std::size_t at = 0; at < parameters.size(); ++at) {
    if (options.dtype.value_or(float32) == float32) break;
    masters[fmt::format("state.{}.", at)] = parameters[at].second.detach().to(float32);
  }
  if (options.dtype) model.to(*options.dtype);

  std::vector<Tensor> matrices;
  std::vector<Tensor> vectors;
  for (const auto& [name, parameter] : parameters) {
    (decays(parameter) ? matrices : vectors).push_back(parameter);
  }
  optim::AdamW optimizer(matrices, {.lr = options.lr, .weight_decay = options.weight_decay});
  optimizer.add_group(vectors, {.lr = options.lr, .weight_decay = 0});
  optim::compact_masters(optimizer);
  NamedTensors state = optimizer.state_dict();
  if (shards) distributed::shard_state(optimizer, *options.group);
  if (masters.empty()) return optimizer;

  const Tensor zero = zeros({}, float32, optimizer.device());
  for (const auto& [prefix, master] : masters) {
    state[prefix + "master"] = master;
    state[prefix + "exp_avg"] = state[prefix + "exp_avg_sq"] = zero.expand(master.shape());
  }
  optimizer.load_state_dict(state);
  return optimizer;
}

/// Ranks that read other data, or were given other settings, would train on without an error.
void require_agreement(const distributed::Group& group, const Metadata& identity) {
  for (const auto& [key, value] : identity) {
    // Another family has other keys, and is told by its weights.
    if (key.starts_with("config.")) continue;
    const auto hash = static_cast<std::int64_t>(std::hash<std::string>()(value));
    if (group.broadcast(tensor(std::vector{hash}, {}, "cpu")).item<std::int64_t>() == hash)
      continue;
    fail<ArgumentError>("training: on rank {}, {} is {}, and on rank 0 it is not", group.rank(),
                        key, value);
  }
}

}  // namespace

Trainer::State::State(ObjectivePointer task, const TrainerOptions& settings)
    : objective(std::move(task)),
      model(network()),
      options([&] {
        TrainerOptions resolved = settings;
        resolved.steps = steps_of(settings, objective->training_rows());
        resolved.epochs.reset();
        if (settings.checkpoint_activations && !objective->can_checkpoint_activations()) {
          fail<UnsupportedError>("training: activation checkpointing is for decoders alone");
        }
        return resolved;
      }()),
      has_fixed_micro_batch(settings.micro_batch.has_value()),
      has_adapters(has_lora(model)),
      first_weights(fingerprint(model)),
      parameters(optimized_parameters(model, has_adapters)),
      optimizer(cast_and_make_optimizer(model, parameters, options, ranks() > 1 && !has_adapters)),
      has_optimizer_state(options.dtype.value_or(float32) != float32) {
  const std::int64_t share = divide_up(options.batch, ranks());
  options.micro_batch = std::min(options.micro_batch.value_or(share), share);
  if (network().dtype() == float16) scaler.emplace(optim::LossScalerOptions{}, device());
  if (ranks() > 1) {
    Metadata agreed = identity();
    agreed["steps"] = std::to_string(options.steps);
    require_agreement(*options.group, agreed);
    parallel.emplace(*options.group, model.parameters(),
                     distributed::DataParallelOptions{.op = ReduceOp::sum});
  }
  manual_seed(options.seed + rank());
  model.eval();
  compile_stages();
}

void Trainer::State::compile_stages() {
  run = compile([this](Stage stage, const Tensor& integers, const Tensor& pixels,
                       const Tensor& factor, const Tensor& so_far, bool checkpoints) {
    const Tensor own =
        stage == Stage::evaluate
            ? objective->loss({integers, pixels}, nullptr)
            : differentiate({integers, pixels}, factor, checkpoints, stage == Stage::update);
    const Tensor loss = so_far.defined() ? so_far + own : own;
    if (stage != Stage::trial) return stage == Stage::update ? update(loss) : loss;
    const Tensor norm = optim::grad_norm(optimizer.parameters());
    optimizer.zero_grad();
    return loss + norm;
  });
}

void Trainer::State::set_training(bool training) {
  if (mode == training && model.is_training() == training) return;
  mode.reset();
  model.train(training);
  model.apply([](nn::Module& layer) {
    if (dynamic_cast<const nn::BatchNorm2d*>(&layer) != nullptr) layer.eval();
  });
  mode = training;
}

std::vector<std::int64_t> Trainer::State::rows_of(std::int64_t step) {
  const std::int64_t count = objective->training_rows();
  std::vector<std::int64_t> rows;
  for (std::int64_t taken = step * options.batch; taken < (step + 1) * options.batch; ++taken) {
    if (pass != taken / count) {
      order = shuffled(count, random_bits(options.seed, taken / count));
      pass = taken / count;
    }
    rows.push_back(order[taken % count]);
  }
  return rows;
}

std::vector<std::span<const std::int64_t>> Trainer::State::micro_batches(
    std::span<const std::int64_t> rows) const {
  const std::span<const std::int64_t> own = part_of(rows, rank(), ranks());
  std::vector<std::span<const std::int64_t>> parts;
  const std::int64_t count = own.empty() ? 0 : divide_up(std::ssize(own), *options.micro_batch);
  parts.reserve(count);
  for (std::int64_t part = 0; part < count; ++part) parts.push_back(part_of(own, part, count));
  return parts;
}

std::int64_t Trainer::State::targets_in(std::span<const std::int64_t> rows) const {
  std::int64_t targets = 0;
  for (const std::int64_t row : rows) targets += objective->targets_in(row);
  return targets;
}

Batch Trainer::State::upload(std::span<const std::int64_t> rows) const {
  InterruptScope::poll();
  const HostBatch batch = objective->gather(rows);
  return {tensor(batch.integers, {}, device()),
          batch.pixels.defined() ? batch.pixels.to(device()) : Tensor()};
}

Tensor Trainer::State::differentiate(const Batch& batch, const Tensor& factor, bool checkpoints,
                                     bool reduces) const {
  const auto finish = [&](const Tensor& loss) {
    if (reduces && parallel) {
      parallel->backward(loss);
    } else {
      loss.backward();
    }
  };
  const BackwardPass backward{factor, finish, checkpoints};
  return objective->loss(batch, &backward);
}

Tensor Trainer::State::update(const Tensor& loss) const {
  const optim::CosineOptions schedule{
      .warmup_steps = options.steps / 20, .total_steps = options.steps, .final_factor = 0.1};
  const optim::StepOptions how{.max_grad_norm = options.max_grad_norm > 0
                                                    ? std::optional(options.max_grad_norm)
                                                    : std::nullopt,
                               .lr_factor = optim::cosine_schedule(optimizer.steps(), schedule)};
  if (scaler) {
    scaler->step(optimizer, how);
  } else {
    optimizer.step(how);
  }
  optimizer.zero_grad();
  return parallel ? options.group->all_reduce(loss) : loss;
}

void Trainer::State::rewind_random() {
  if (unspent_random.defined()) return set_rng_state(unspent_random, device());
  unspent_random = rng_state(device());
}

std::vector<Tensor> Trainer::State::reserve_memory() const {
  std::vector<Tensor> trained = optimizer.parameters();
  std::erase_if(trained, std::not_fn(&Tensor::requires_grad));
  std::ranges::stable_sort(trained, std::greater(), &Tensor::numel);
  std::int64_t elements = 0;
  for (const Tensor& parameter : trained) elements += parameter.numel();

  std::vector<Tensor> reserve;
  const auto add = [&](std::int64_t floats) {
    reserve.push_back(empty({floats}, float32, device()));
  };
  // Sharding splits no parameter, so the fullest rank may hold more than an equal share.
  std::int64_t unheld = has_optimizer_state ? 0 : elements / (has_adapters ? 1 : ranks());
  for (const Tensor& parameter : trained) {
    const std::int64_t size = parameter.numel();
    const bool is_compact = parameter.dtype() == bfloat16 && device().kind() != DeviceKind::webgpu;
    // Saving makes a compact master whole, on the CPU.
    if (is_compact && device().kind() == DeviceKind::cpu) add(size);
    if (unheld <= 0) continue;
    unheld -= size;
    add(size);
    add(size);
    if (parameter.dtype() != float32) add(is_compact ? size / 2 : size);
  }
  if (parallel && !trained.empty()) add(2 * trained.front().numel());
  return reserve;
}

bool Trainer::State::fits_in_memory() {
  const std::vector<std::int64_t> rows = rows_of(0);
  const auto parts = micro_batches(rows);
  rewind_random();
  bool fits = true;
  try {
    const std::vector<Tensor> reserve = reserve_memory();
    const Tensor factor = ones({}, float32, device());
    // The first of three micro-batches leaves gradients, and the second their float32 sums. A later
    // step places those in cached memory, where they may not fit as tightly.
    for (int step = 0; step < (parts.size() > 1 ? 2 : 1); ++step) {
      Tensor total;
      for (std::size_t left = std::min<std::size_t>(parts.size(), 3); left > 0; --left) {
        const Batch batch = upload(parts.front());
        total = run(left > 1 ? Stage::accumulate : Stage::trial, batch.integers, batch.pixels,
                    factor, total, options.checkpoint_activations);
        total.item();
      }
    }
  } catch (const OutOfMemoryError&) {
    fits = false;
  }
  optimizer.zero_grad();
  rewind_random();
  unspent_random = {};
  if (parallel) {
    fits = options.group->all_reduce(full({}, fits, int32, "cpu"), ReduceOp::min).item<bool>();
  }
  // Plans that fit keep their memory for the steps, which might not find it in one piece again.
  if (fits) return true;
  compile_stages();
  release_cached_memory(device());
  return false;
}

void Trainer::State::require_finite(double loss, std::int64_t step) const {
  if (std::isfinite(loss)) return;
  fail<Error>("training: the loss is {} at step {}. Try a lower learning rate{}", loss, step,
              scaler ? ", or bfloat16" : "");
}

Trainer::Trainer(const CausalLM& model, const TokenStream& tokens, const TrainerOptions& options)
    : state_(std::make_shared<State>(objective_of(model, tokens, checked(options)), options)) {}

Trainer::Trainer(const CausalLM& model, const Examples& examples, const TrainerOptions& options)
    : state_(std::make_shared<State>(objective_of(model, examples, checked(options)), options)) {}

Trainer::Trainer(const TextClassifier& model, const LabelledExamples& texts,
                 const TrainerOptions& options)
    : state_(std::make_shared<State>(objective_of(model, texts, checked(options)), options)) {}

Trainer::Trainer(const ImageClassifier& model, const LabelledExamples& pictures,
                 const TrainerOptions& options)
    : state_(std::make_shared<State>(objective_of(model, pictures, checked(options)), options)) {}

const TrainerOptions& Trainer::options() const { return state_->options; }

std::int64_t Trainer::training_rows() const { return state_->objective->training_rows(); }

std::int64_t Trainer::held_out_rows() const { return state_->objective->held_out_rows(); }

void Trainer::fit_memory() {
  State& state = *state_;
  TrainerOptions& options = state.options;
  state.set_training(true);
  while (!state.fits_in_memory()) {
    if (*options.micro_batch > 1 && !state.has_fixed_micro_batch) {
      options.micro_batch = divide_up(*options.micro_batch, 2);
    } else if (!options.checkpoint_activations && state.objective->can_checkpoint_activations()) {
      options.checkpoint_activations = true;
    } else {
      fail<OutOfMemoryError>(
          "training: {} has too little memory for a micro-batch of {}. Try {}",
          to_string(state.device()), *options.micro_batch,
          state.has_adapters ? "quantized weights, or shorter rows" : "LoRA, or shorter rows");
    }
  }
}

float Trainer::step() {
  State& state = *state_;
  state.set_training(true);
  // A step that was interrupted has left some.
  state.optimizer.zero_grad();
  const std::int64_t number = std::ssize(state.losses);
  // Once the weights have changed, it must not fail to count the step.
  state.losses.reserve(std::bit_ceil(state.losses.size() + 1));
  const std::vector<std::int64_t> rows = state.rows_of(number);
  const auto targets = static_cast<double>(state.targets_in(rows));
  Tensor factor = full({}, 1 / targets, float32, state.device());
  if (state.scaler) factor = state.scaler->scale(factor);

  const auto parts = state.micro_batches(rows);
  state.rewind_random();
  Tensor total;
  for (const std::span<const std::int64_t>& part : parts) {
    const Batch batch = state.upload(part);
    total = state.run(&part == &parts.back() ? State::Stage::update : State::Stage::accumulate,
                      batch.integers, batch.pixels, factor, total,
                      state.options.checkpoint_activations);
  }
  if (parts.empty()) {
    state.parallel->reduce_gradients();
    total = state.update(zeros({}, float32, state.device()));
  }
  state.unspent_random = {};
  state.has_optimizer_state = true;
  const auto loss = static_cast<float>(total.item() / targets);
  state.require_finite(loss, number + 1);
  state.losses.push_back(loss);
  return loss;
}

float Trainer::evaluate() {
  State& state = *state_;
  const std::int64_t step = std::ssize(state.losses);
  if (!state.evaluations.empty() && state.evaluations.back().step == step) {
    return state.evaluations.back().loss;
  }
  const bool holds_out = held_out_rows() > 0;
  std::vector<std::int64_t> rows(holds_out ? held_out_rows() : training_rows());
  std::iota(rows.begin(), rows.end(), holds_out ? training_rows() : 0);

  const NoGradScope no_grad;
  state.set_training(false);
  Tensor total = zeros({}, float32, state.device());
  for (const std::span<const std::int64_t> part : state.micro_batches(rows)) {
    const Batch batch = state.upload(part);
    total = state.run(State::Stage::evaluate, batch.integers, batch.pixels, {}, total, false);
  }
  if (state.parallel) state.options.group->all_reduce(total);
  const double loss = total.item() / static_cast<double>(state.targets_in(rows));
  state.require_finite(loss, step);
  state.evaluations.push_back({step, static_cast<float>(loss)});
  return state.evaluations.back().loss;
}

const std::vector<float>& Trainer::losses() const { return state_->losses; }

const std::vector<Trainer::Evaluation>& Trainer::evaluations() const { return state_->evaluations; }

}  // namespace tenslet::models
