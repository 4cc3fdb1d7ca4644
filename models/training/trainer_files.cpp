// A Trainer's weights and checkpoints.
#include <algorithm>
#include <bit>
#include <charconv>

#include <tenslet/lora_dropout.hpp>
#include <tenslet/models/adapter.hpp>

#include "fail.hpp"
#include "loading/folder.hpp"
#include "random.hpp"
#include "training/trainer_state.hpp"

namespace tenslet::models {
namespace {

// A checkpoint is a safetensors file. docs/finetuning.md lists what this version of it holds.
constexpr const char* format_key = "tenslet_checkpoint";
constexpr const char* format_version = "1";
constexpr const char* config_prefix = "config.";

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

std::string describe_adapters(const nn::Module& model) {
  const nn::LoraAdapters adapters = nn::lora_adapters(model);
  if (adapters.empty()) return "";
  const nn::LoraAdapter& first = adapters.begin()->second;
  const double dropout = nn::lora_dropout(model);
  return fmt::format("rank {} with a scale of {:g} on {} layers{}", first.a.size(0), first.scale,
                     adapters.size(),
                     dropout > 0 ? fmt::format(" and a dropout of {}", dropout) : "");
}

bool are_all_adapters(const nn::Named<Tensor>& parameters) {
  return std::ranges::all_of(parameters, [](const auto& entry) {
    return entry.first.ends_with("lora_A") || entry.first.ends_with("lora_B");
  });
}

/// A state_dict of the model in float32 on the CPU, with its adapters added to their layers.
NamedTensors merged(const nn::Module& model, NamedTensors state) {
  for (auto& [name, tensor] : state) {
    if (is_float(tensor.dtype())) tensor = tensor.detach().to("cpu").to(float32);
  }
  for (const auto& [weight, layer] : model.projections()) {
    const std::string prefix = weight.substr(0, weight.rfind("weight"));
    if (!state.contains(prefix + "lora_A") || !layer.parts().empty()) continue;
    nn::Module copy;
    const nn::Projection sum = copy.add_projection("", state[weight].clone(), {}, layer.order());
    for (const char* name : {"lora_A", "lora_B"}) {
      copy.add_parameter(name, state.extract(prefix + name).mapped());
    }
    copy.add_buffer("lora_scale", state.extract(prefix + "lora_scale").mapped());
    nn::merge_lora(copy);
    state[weight] = sum.weight().detach();
  }
  return state;
}

/// Zero if it is none.
std::int64_t number_in(const std::string& text) {
  std::int64_t number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

}  // namespace

std::string Trainer::State::fingerprint(const nn::Module& model) {
  std::uint64_t hash = 0;
  for (const auto& [name, tensor] : model.state_dict()) {
    // It starts at random, and a checkpoint replaces it.
    if (name.ends_with("lora_A")) continue;
    const std::int64_t rows = tensor.dtype() == uint8 ? 1 : 16;
    const Tensor start = tensor.rank() > 0 ? tensor.detach().slice(0, 0, rows) : tensor;
    for (const float value : start.to_vector<float>()) {
      hash = random_bits(hash, std::bit_cast<std::uint32_t>(value));
    }
  }
  return fmt::format("weights with hash {:016x}", hash);
}

Metadata Trainer::State::identity() const {
  Metadata all{{"batch", fmt::format("{}", options.batch)},
               {"length", fmt::format("{}", options.length)},
               {"lr", fmt::format("{}", options.lr)},
               {"weight-decay", fmt::format("{}", options.weight_decay)},
               {"max-grad-norm", fmt::format("{}", options.max_grad_norm)},
               {"seed", fmt::format("{}", options.seed)},
               {"dtype", std::string(to_string(network().dtype()))},
               {"lora", describe_adapters(network())},
               {"model", first_weights},
               {"data", objective->fingerprint()}};
  for (const auto& [key, value] : network().settings()) {
    if (!key.ends_with("_token_id")) all[config_prefix + key] = value;
  }
  return all;
}

NamedTensors Trainer::State::saved_state() const {
  return has_adapters ? NamedTensors(parameters.begin(), parameters.end()) : model.state_dict();
}

NamedTensors Trainer::State::optimizer_state() const {
  return options.group ? distributed::gather_state_dict(optimizer, *options.group)
                       : optimizer.state_dict();
}

NamedTensors Trainer::State::best_state() const {
  NamedTensors best = model.state_dict();
  const NamedTensors saved = optimizer_state();
  for (std::size_t at = 0; at < parameters.size(); ++at) {
    const auto master = saved.find(fmt::format("state.{}.master", at));
    if (master != saved.end()) best[parameters[at].first] = master->second;
  }
  return best;
}

void Trainer::State::restore(const NamedTensors& file) {
  const NamedTensors progress = section(file, "progress.");
  const auto part = [&](const std::string& name) {
    if (!progress.contains(name)) fail<ArgumentError>("progress.{} is missing", name);
    return progress.at(name);
  };
  std::vector<float> saved_losses = part("losses").to_vector<float>();
  const std::vector<std::int64_t> steps = part("held_out_steps").to_vector<std::int64_t>();
  const std::vector<float> held_out = part("held_out_losses").to_vector<float>();
  if (steps.size() != held_out.size()) {
    fail<ArgumentError>("its held-out steps and losses differ in number");
  }

  NamedTensors values = section(file, "model.");
  for (const auto& [name, tensor] : saved_state()) {
    if (!values.contains(name)) fail<ArgumentError>("model.{} is missing", name);
  }
  model.load_state_dict(values, !has_adapters);
  optimizer.load_state_dict(section(file, "optimizer."));
  has_optimizer_state |= !saved_losses.empty();
  if (scaler) scaler->load_state_dict(section(file, "scaler."));
  // A rank that the saved run did not have keeps its own seed.
  if (rank() == 0) {
    set_rng_state(part("random"), device());
  } else if (const std::string own = fmt::format("random.{}", rank()); progress.contains(own)) {
    set_rng_state(part(own), device());
  }
  unspent_random = {};
  losses = std::move(saved_losses);
  evaluations.clear();
  for (std::size_t at = 0; at < steps.size(); ++at) {
    evaluations.push_back({steps[at], held_out[at]});
  }
}

NamedTensors Trainer::weights() const {
  NamedTensors weights =
      state_->has_adapters
          ? files().weights.at(are_all_adapters(state_->parameters) ? adapter_weights_file
                                                                    : weights_file)
          : stored_weights(state_->best_state(), state_->network().name_table());
  for (auto& [name, tensor] : weights) tensor = tensor.to("cpu").to(float32);
  return weights;
}

ModelFiles Trainer::files(const std::string& base_model) const {
  const Network& network = state_->network();
  const NamedTensors best = state_->best_state();
  if (!state_->has_adapters) return network.files_with(best);
  if (are_all_adapters(state_->parameters)) return adapter_files(network, base_model, best);
  return network.files_with(merged(network, best));
}

void Trainer::save(const std::filesystem::path& path) const {
  const State& state = *state_;
  const NamedTensors optimizer = state.optimizer_state();
  Tensor random = state.unspent_random.defined() ? state.unspent_random : rng_state(state.device());
  random = random.unsqueeze(0);
  if (state.options.group) random = state.options.group->all_gather(random);
  if (state.rank() != 0) return;

  std::vector<std::int64_t> steps;
  std::vector<float> held_out;
  for (const Evaluation& evaluation : state.evaluations) {
    steps.push_back(evaluation.step);
    held_out.push_back(evaluation.loss);
  }
  NamedTensors file;
  add_section(file, "model.", state.saved_state());
  add_section(file, "optimizer.", optimizer);
  if (state.scaler) add_section(file, "scaler.", state.scaler->state_dict());
  add_section(file, "progress.",
              {{"random", random.select(0, 0)},
               {"losses", tensor(state.losses, {}, "cpu")},
               {"held_out_steps", tensor(steps, {}, "cpu")},
               {"held_out_losses", tensor(held_out, {}, "cpu")}});
  for (int rank = 1; rank < state.ranks(); ++rank) {
    file[fmt::format("progress.random.{}", rank)] = random.select(0, rank);
  }
  Metadata metadata = state.identity();
  metadata.insert({{format_key, format_version},
                   {"ranks", std::to_string(state.ranks())},
                   {"micro-batch", std::to_string(*state.options.micro_batch)},
                   {"checkpoint-activations", state.options.checkpoint_activations ? "1" : "0"}});
  tenslet::save(path, file, metadata);
}

void Trainer::resume(const std::filesystem::path& path) {
  State& state = *state_;
  Metadata metadata = load_metadata(path);
  if (!metadata.contains(format_key)) {
    fail<FileError>("{}: is not a training checkpoint", path.string());
  }
  if (metadata[format_key] != format_version) {
    fail<FileError>("{}: has format version {}, and this Tenslet reads {}", path.string(),
                    metadata[format_key], format_version);
  }
  std::string differences;
  const auto shown = [](const std::string& value) { return value.empty() ? "none" : value; };
  for (const auto& [key, value] : state.identity()) {
    // The model's settings are optional in this version of the format.
    if (key.starts_with(config_prefix) && !metadata.contains(key)) continue;
    if (metadata[key] == value) continue;
    differences +=
        fmt::format("\n  {} was {}, but is now {}", key, shown(metadata[key]), shown(value));
  }
  if (!differences.empty()) fail<FileError>("{}: is of another run:{}", path.string(), differences);

  try {
    state.restore(tenslet::load(path, "cpu"));
  } catch (const ArgumentError& error) {
    fail<FileError>("{}: does not fit this model: {}", path.string(), error.what());
  }
  const std::int64_t micro_batch = number_in(metadata["micro-batch"]);
  if (number_in(metadata["ranks"]) != state.ranks() || micro_batch < 1) return;
  if (!state.has_fixed_micro_batch) state.options.micro_batch = micro_batch;
  state.options.checkpoint_activations |= metadata["checkpoint-activations"] == "1";
}

}  // namespace tenslet::models
