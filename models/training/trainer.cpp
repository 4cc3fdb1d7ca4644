#include <bit>
#include <cmath>
#include <set>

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
constexpr const char* config_prefix = "config.";

const TrainerOptions& checked(const TrainerOptions& options, const CausalLM::Spec& spec) {
  if (options.steps < 1 || options.steps > INT32_MAX || options.batch < 1 || options.length < 1 ||
      options.length > spec.positions || options.batch > INT32_MAX / options.length) {
    fail<ArgumentError>(
        "training: expected steps and a batch of at least 1, a length from 1 to the model's {}, "
        "and fewer than 2^31 steps or tokens in a batch, but got {}, {} and {}",
        spec.positions, options.steps, options.batch, options.length);
  }
  return options;
}

/// The state_dict without its buffers, and with one name for each tied parameter.
NamedTensors named_parameters(const nn::Module& model) {
  std::set<const void*> unnamed;
  for (const Tensor& parameter : model.parameters()) unnamed.insert(&parameter.state());
  NamedTensors parameters;
  for (const auto& [name, tensor] : model.state_dict()) {
    if (unnamed.erase(&tensor.state()) > 0) parameters.emplace(name, tensor);
  }
  return parameters;
}

bool decays(const Tensor& parameter) { return parameter.rank() >= 2; }

/// The parameters' names, matrices first, which is the order of the optimizer's state.
std::vector<std::string> ordered_names(const NamedTensors& parameters) {
  std::vector<std::string> names;
  for (const bool is_matrix : {true, false}) {
    for (const auto& [name, parameter] : parameters) {
      if (decays(parameter) == is_matrix) names.push_back(name);
    }
  }
  return names;
}

optim::AdamW make_optimizer(const NamedTensors& parameters, const TrainerOptions& options) {
  std::vector<Tensor> matrices;
  std::vector<Tensor> vectors;
  for (const auto& [name, parameter] : parameters)
    (decays(parameter) ? matrices : vectors).push_back(parameter);
  optim::AdamW optimizer(matrices, {.lr = options.lr, .weight_decay = options.weight_decay});
  optimizer.add_group(vectors, {.lr = options.lr, .weight_decay = 0});
  return optimizer;
}

/// Casts the model, whose earlier values become the masters.
optim::AdamW cast_and_make_optimizer(nn::Module& model, const TrainerOptions& options) {
  const NamedTensors parameters = named_parameters(model);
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
    const Tensor start = parameter.rank() > 0 ? parameter.detach().slice(0, 0, 16) : parameter;
    for (const float value : start.to_vector<float>()) {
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

struct Trainer::State {
  State(const CausalLM& source, std::vector<std::int32_t> tokens, const TrainerOptions& settings)
      : model(source.share()),
        options(checked(settings, source.spec())),
        sequences(std::move(tokens), options.batch, options.length, options.seed),
        first_weights(fingerprint(model->state_dict())),
        optimizer(cast_and_make_optimizer(*model, options)) {
    if (dtype() == float16) scaler.emplace(optim::LossScalerOptions{}, optimizer.device());
  }

  DType dtype() const { return model->dtype(); }

  Tensor upload(const std::vector<std::int32_t>& batch) const {
    return tensor(batch, Shape{2, options.batch, options.length}, optimizer.device());
  }

  Tensor loss_of(const Tensor& batch, Reduction reduction) const {
    return cross_entropy((*model)(batch.select(0, 0)), batch.select(0, 1),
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
    Metadata all{{"batch", fmt::format("{}", options.batch)},
                 {"length", fmt::format("{}", options.length)},
                 {"lr", fmt::format("{}", options.lr)},
                 {"weight-decay", fmt::format("{}", options.weight_decay)},
                 {"max-grad-norm", fmt::format("{}", options.max_grad_norm)},
                 {"seed", fmt::format("{}", options.seed)},
                 {"dtype", std::string(to_string(dtype()))},
                 {"model", first_weights},
                 {"data", sequences.fingerprint()}};
    for (const auto& [key, value] : model->settings()) {
      if (!key.ends_with("_token_id")) all[config_prefix + key] = value;
    }
    return all;
  }

  /// The model's state_dict, with the optimizer's float32 masters where there are any.
  NamedTensors best_state() const {
    NamedTensors best = model->state_dict();
    const NamedTensors saved = optimizer.state_dict();
    int position = 0;
    for (const std::string& name : ordered_names(named_parameters(*model))) {
      const auto master = saved.find(fmt::format("state.{}.master", position++));
      if (master != saved.end()) best[name] = master->second;
    }
    return best;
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

    model->load_state_dict(section(file, "model."));
    optimizer.load_state_dict(section(file, "optimizer."));
    if (scaler) scaler->load_state_dict(section(file, "scaler."));
    set_rng_state(part("random"), optimizer.device());
    losses = std::move(saved_losses);
    evaluations.clear();
    for (std::size_t at = 0; at < steps.size(); ++at)
      evaluations.push_back({steps[at], held_out[at]});
  }

  std::shared_ptr<CausalLM> model;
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

Trainer::Trainer(const CausalLM& model, std::vector<std::int32_t> tokens,
                 const TrainerOptions& options) {
  const std::int64_t vocabulary = model.spec().vocabulary;
  for (const std::int32_t token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail<ArgumentError>("training: expected tokens in [0, {}), but got {}", vocabulary, token);
    }
  }
  state_ = std::make_shared<State>(model, std::move(tokens), options);
  manual_seed(options.seed);
}

float Trainer::step() {
  State& state = *state_;
  if (!state.model->is_training()) state.model->train();
  const std::int64_t number = std::ssize(state.losses);
  const float loss =
      state.compiled_step(state.upload(state.sequences.training_batch(number))).item();
  state.require_finite(loss, number + 1);
  state.losses.push_back(loss);
  return loss;
}

float Trainer::evaluate() {
  State& state = *state_;
  const std::int64_t step = std::ssize(state.losses);
  if (state.evaluations.empty() || state.evaluations.back().step != step) {
    const NoGradScope no_grad;
    state.model->eval();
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

const std::vector<float>& Trainer::losses() const { return state_->losses; }

const std::vector<Trainer::Evaluation>& Trainer::evaluations() const { return state_->evaluations; }

NamedTensors Trainer::weights() const {
  NamedTensors weights = stored_weights(state_->best_state(), state_->model->name_table());
  for (auto& [name, tensor] : weights) tensor = tensor.to("cpu").to(float32);
  return weights;
}

ModelFiles Trainer::files() const { return state_->model->files_with(state_->best_state()); }

void Trainer::save(const std::filesystem::path& path) const {
  const State& state = *state_;
  std::vector<std::int64_t> steps;
  std::vector<float> held_out;
  for (const Evaluation& evaluation : state.evaluations) {
    steps.push_back(evaluation.step);
    held_out.push_back(evaluation.loss);
  }
  NamedTensors file;
  add_section(file, "model.", state.model->state_dict());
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

void Trainer::resume(const std::filesystem::path& path) {
  Metadata metadata = load_metadata(path);
  if (!metadata.contains(format_key))
    fail<FileError>("{}: is not a training checkpoint", path.string());
  if (metadata[format_key] != format_version) {
    fail<FileError>("{}: has format version {}, and this Tenslet reads {}", path.string(),
                    metadata[format_key], format_version);
  }
  std::string differences;
  for (const auto& [key, value] : state_->identity()) {
    // The model's settings are optional in this version of the format.
    if (key.starts_with(config_prefix) && !metadata.contains(key)) continue;
    if (metadata[key] != value)
      differences += fmt::format("\n  {} was {}, but is now {}", key, metadata[key], value);
  }
  if (!differences.empty()) fail<FileError>("{}: is of another run:{}", path.string(), differences);

  try {
    state_->restore(tenslet::load(path, "cpu"));
  } catch (const ArgumentError& error) {
    fail<FileError>("{}: does not fit this model: {}", path.string(), error.what());
  }
}

}  // namespace tenslet::models
