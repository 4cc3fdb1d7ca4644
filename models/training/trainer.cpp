#include <bit>
#include <cmath>

#include <tenslet/models/trainer.hpp>
#include <tenslet/tenslet.hpp>

#include "fail.hpp"
#include "random.hpp"
#include "training/sequences.hpp"

namespace tenslet::models {
namespace {

// A checkpoint is a safetensors file. docs/training.md lists what this version of it holds.
constexpr const char* format_key = "tenslet_checkpoint";
constexpr const char* format_version = "1";

const TrainerOptions& checked(const TrainerOptions& options, const Gpt2Config& config) {
  if (options.steps < 1 || options.steps > INT32_MAX || options.batch < 1 || options.length < 1 ||
      options.length > config.positions || options.batch > INT32_MAX / options.length) {
    fail<ArgumentError>(
        "training: expected steps and a batch of at least 1, a length from 1 to the model's {}, "
        "and fewer than 2^31 steps or tokens in a batch, but got {}, {} and {}",
        config.positions, options.steps, options.batch, options.length);
  }
  return options;
}

/// The parameters' names, matrices first, which is the order of the optimizer's state.
std::vector<std::string> ordered_names(const NamedTensors& parameters) {
  std::vector<std::string> names;
  for (const int rank : {2, 1}) {
    for (const auto& [name, parameter] : parameters) {
      if (parameter.rank() == rank) names.push_back(name);
    }
  }
  return names;
}

optim::AdamW make_optimizer(const NamedTensors& parameters, const TrainerOptions& options) {
  std::vector<Tensor> matrices;
  std::vector<Tensor> vectors;
  for (const auto& [name, parameter] : parameters)
    (parameter.rank() == 2 ? matrices : vectors).push_back(parameter);
  optim::AdamW optimizer(matrices, {.lr = options.lr, .weight_decay = options.weight_decay});
  optimizer.add_group(vectors, {.lr = options.lr, .weight_decay = 0});
  return optimizer;
}

/// Casts the model, whose earlier values become the masters.
optim::AdamW cast_and_make_optimizer(Gpt2& model, const TrainerOptions& options) {
  const NamedTensors parameters = model.state_dict();
  NamedTensors masters;
  if (options.dtype.value_or(float32) != float32) {
    for (const auto& [name, parameter] : parameters) masters[name] = parameter.detach().to(float32);
  }
  if (options.dtype) model.to(*options.dtype);
  optim::AdamW optimizer = make_optimizer(parameters, options);
  if (masters.empty()) return optimizer;

  NamedTensors state = optimizer.state_dict();
  const Tensor zero = zeros({}, float32, optimizer.device());
  int position = 0;
  for (const std::string& name : ordered_names(parameters)) {
    const std::string prefix = fmt::format("state.{}.", position++);
    const Tensor master = state[prefix + "master"] = masters.at(name);
    state[prefix + "exp_avg"] = state[prefix + "exp_avg_sq"] = zero.expand(master.shape());
  }
  optimizer.load_state_dict(state);
  return optimizer;
}

/// Tells one model from another, by the first values of each parameter.
std::string fingerprint(const NamedTensors& parameters) {
  std::uint64_t hash = 0;
  for (const auto& [name, parameter] : parameters) {
    for (const float value : parameter.detach().slice(0, 0, 16).to_vector<float>()) {
      hash = random_bits(hash, std::bit_cast<std::uint32_t>(value));
    }
  }
  return fmt::format("weights with hash {:016x}", hash);
}

void add_section(NamedTensors& file, const std::string& prefix, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) file[prefix + name] = tensor;
}

NamedTensors section(const NamedTensors& file, const std::string& prefix) {
  NamedTensors tensors;
  for (const auto& [name, tensor] : file) {
    if (name.starts_with(prefix)) tensors[name.substr(prefix.size())] = tensor;
  }
  return tensors;
}

}  // namespace

struct Gpt2Trainer::State {
  State(const Gpt2& source, std::vector<std::int32_t> tokens, const TrainerOptions& settings)
      : model(source),
        options(checked(settings, source.config())),
        sequences(std::move(tokens), options.batch, options.length, options.seed),
        first_weights(fingerprint(model.state_dict())),
        optimizer(cast_and_make_optimizer(model, options)) {
    if (dtype() == float16) scaler.emplace(optim::LossScalerOptions{}, optimizer.device());
  }

  DType dtype() const { return model.parameters().front().dtype(); }

  Tensor upload(const std::vector<std::int32_t>& batch) const {
    return tensor(batch, Shape{2, options.batch, options.length}, optimizer.device());
  }

  Tensor loss_of(const Tensor& batch, Reduction reduction) const {
    return cross_entropy(model(batch.select(0, 0)), batch.select(0, 1),
                         {.ignore_index = Sequences::no_target, .reduction = reduction});
  }

  Tensor train(const Tensor& batch) const {
    optimizer.zero_grad();
    const Tensor loss = loss_of(batch, Reduction::mean);
    (scaler ? scaler->scale(loss) : loss).backward();
    const optim::CosineOptions schedule{
        .warmup_steps = options.steps / 20, .total_steps = options.steps, .final_factor = 0.1};
    const optim::StepOptions update{
        .max_grad_norm = options.max_grad_norm,
        .lr_factor = optim::cosine_schedule(optimizer.steps(), schedule)};
    if (scaler) {
      scaler->step(optimizer, update);
    } else {
      optimizer.step(update);
    }
    optimizer.zero_grad();
    return loss.detach();
  }

  void require_finite(double loss, std::int64_t step) const {
    if (std::isfinite(loss)) return;
    fail<Error>("training: the loss is {} at step {}. Try a lower learning rate{}", loss, step,
                scaler ? ", or bfloat16" : "");
  }

  /// What a checkpoint must agree on.
  Metadata identity() const {
    return {{"batch", fmt::format("{}", options.batch)},
            {"length", fmt::format("{}", options.length)},
            {"lr", fmt::format("{}", options.lr)},
            {"weight-decay", fmt::format("{}", options.weight_decay)},
            {"max-grad-norm", fmt::format("{}", options.max_grad_norm)},
            {"seed", fmt::format("{}", options.seed)},
            {"dtype", std::string(to_string(dtype()))},
            {"model", first_weights},
            {"data", sequences.fingerprint()}};
  }

  void restore(const NamedTensors& file) {
    const NamedTensors progress = section(file, "progress.");
    const auto part = [&](const std::string& name) {
      if (!progress.contains(name)) fail<ArgumentError>("progress.{} is missing", name);
      return progress.at(name);
    };
    std::vector<float> saved_losses = part("losses").to_vector<float>();
    const std::vector<std::int64_t> steps = part("held_out_steps").to_vector<std::int64_t>();
    const std::vector<float> held_out = part("held_out_losses").to_vector<float>();
    if (steps.size() != held_out.size())
      fail<ArgumentError>("its held-out steps and losses differ in number");

    model.load_state_dict(section(file, "model."));
    optimizer.load_state_dict(section(file, "optimizer."));
    if (scaler) scaler->load_state_dict(section(file, "scaler."));
    set_rng_state(part("random"), optimizer.device());
    losses = std::move(saved_losses);
    evaluations.clear();
    for (std::size_t at = 0; at < steps.size(); ++at)
      evaluations.push_back({steps[at], held_out[at]});
  }

  Gpt2 model;
  TrainerOptions options;
  Sequences sequences;
  std::string first_weights;
  optim::AdamW optimizer;
  std::optional<optim::LossScaler> scaler;
  std::vector<float> losses;
  std::vector<Evaluation> evaluations;
  std::function<Tensor(const Tensor&)> compiled_step =
      compile([this](const Tensor& batch) { return train(batch); });
  std::function<Tensor(const Tensor&)> compiled_total =
      compile([this](const Tensor& batch) { return loss_of(batch, Reduction::sum); });
};

Gpt2Trainer::Gpt2Trainer(const Gpt2& model, std::vector<std::int32_t> tokens,
                         const TrainerOptions& options) {
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= model.config().vocabulary) {
      fail<ArgumentError>("training: expected tokens in [0, {}), but got {}",
                          model.config().vocabulary, token);
    }
  }
  state_ = std::make_shared<State>(model, std::move(tokens), options);
  manual_seed(options.seed);
}

float Gpt2Trainer::step() {
  State& state = *state_;
  if (!state.model.is_training()) state.model.train();
  const std::int64_t number = std::ssize(state.losses);
  const float loss =
      state.compiled_step(state.upload(state.sequences.training_batch(number))).item();
  state.require_finite(loss, number + 1);
  state.losses.push_back(loss);
  return loss;
}

float Gpt2Trainer::evaluate() {
  State& state = *state_;
  const std::int64_t step = std::ssize(state.losses);
  if (state.evaluations.empty() || state.evaluations.back().step != step) {
    const NoGradScope no_grad;
    state.model.eval();
    double total = 0;
    for (std::int64_t batch = 0; batch < state.sequences.held_out_batches(); ++batch) {
      total += state.compiled_total(state.upload(state.sequences.held_out_batch(batch))).item();
    }
    state.require_finite(total, step);
    const auto count = static_cast<double>(state.sequences.held_out_tokens());
    state.evaluations.push_back({step, static_cast<float>(total / count)});
  }
  return state.evaluations.back().loss;
}

const std::vector<float>& Gpt2Trainer::losses() const { return state_->losses; }

const std::vector<Gpt2Trainer::Evaluation>& Gpt2Trainer::evaluations() const {
  return state_->evaluations;
}

NamedTensors Gpt2Trainer::weights() const {
  const NamedTensors parameters = state_->model.state_dict();
  const NamedTensors state = state_->optimizer.state_dict();
  NamedTensors weights;
  int position = 0;
  for (const std::string& name : ordered_names(parameters)) {
    const auto master = state.find(fmt::format("state.{}.master", position++));
    const Tensor& best = master != state.end() ? master->second : parameters.at(name);
    weights["transformer." + name] = best.detach().to("cpu").to(float32);
  }
  return weights;
}

void Gpt2Trainer::save(const std::filesystem::path& path) const {
  const State& state = *state_;
  std::vector<std::int64_t> steps;
  std::vector<float> held_out;
  for (const Evaluation& evaluation : state.evaluations) {
    steps.push_back(evaluation.step);
    held_out.push_back(evaluation.loss);
  }
  NamedTensors file;
  add_section(file, "model.", state.model.state_dict());
  add_section(file, "optimizer.", state.optimizer.state_dict());
  if (state.scaler) add_section(file, "scaler.", state.scaler->state_dict());
  add_section(file, "progress.",
              {{"random", rng_state(state.optimizer.device())},
               {"losses", tensor(state.losses, {}, "cpu")},
               {"held_out_steps", tensor(steps, {}, "cpu")},
               {"held_out_losses", tensor(held_out, {}, "cpu")}});
  Metadata metadata = state.identity();
  metadata.emplace(format_key, format_version);
  tenslet::save(path, file, metadata);
}

void Gpt2Trainer::resume(const std::filesystem::path& path) {
  Metadata metadata = load_metadata(path);
  if (!metadata.contains(format_key))
    fail<FileError>("{}: is not a training checkpoint", path.string());
  if (metadata[format_key] != format_version) {
    fail<FileError>("{}: has format version {}, and this Tenslet reads {}", path.string(),
                    metadata[format_key], format_version);
  }
  std::string differences;
  for (const auto& [key, value] : state_->identity()) {
    if (metadata[key] != value)
      differences += fmt::format("\n  {} was {}, but is now {}", key, metadata[key], value);
  }
  if (!differences.empty()) fail<FileError>("{}: is of another run:{}", path.string(), differences);

  try {
    state_->restore(load(path, "cpu"));
  } catch (const ArgumentError& error) {
    fail<FileError>("{}: does not fit this model: {}", path.string(), error.what());
  }
}

}  // namespace tenslet::models
