#include "model_source.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <optional>
#include <utility>

#include <tenslet/error.hpp>
#include <tenslet/hub.hpp>
#include <tenslet/models/adapter.hpp>
#include <tenslet/quantized_weight.hpp>

#include "progress_bar.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

WeightFormat format_to_quantize(const std::string& name) {
  try {
    const WeightFormat format = parse_weight_format(name);
    if (format == WeightFormat::q4_0 || format == WeightFormat::q8_0) return format;
  } catch (const ArgumentError&) {
    // The library's message lists formats that only a file can have.
  }
  throw UsageError(fmt::format("--quantize takes q4_0 or q8_0, but got '{}'", name));
}

}  // namespace

std::vector<Option> ModelSource::options(const std::vector<Option>& others) {
  std::vector<Option> all{
      {"-m,--model", "MODEL", "A Hugging Face folder, or an id on the hub (required)", &model},
      {"--revision", "NAME", "The hub model's branch, tag or commit (default: main)", &revision}};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

void ModelSource::require(std::string_view command, std::string_view example) const {
  if (model.empty())
    throw UsageError(fmt::format("{} needs --model, such as --model {}", command, example));
  std::error_code ignored;
  const std::filesystem::path folder(model);
  if (exists(folder / models::adapter_config_file, ignored) &&
      !exists(folder / "config.json", ignored)) {
    throw UsageError(model + " is a LoRA adapter. Give it as --adapter, and its model as --model");
  }
}

void ModelSource::read(const std::function<void(const models::Checkpoint&)>& reader) const {
  ProgressBar bar;
  hub::Options source = hub::Options::from_environment();
  source.revision = revision;
  if (source.show_progress) {
    source.on_progress = [&](const hub::Progress& progress) { bar.update(progress); };
  }
  source.on_wait = [&, last = std::string()](const std::string& reason) mutable {
    if (std::exchange(last, reason) == reason) return;
    bar.end_line();
    note("waiting to try again, because " + reason);
  };
  source.on_fallback = [&](const std::string& reason) {
    bar.end_line();
    note("using the cached model, because " + reason);
  };
  hub::with_checkpoint(model, source, reader);
}

void DecoderSource::add_adapter(models::CausalLM& target) const {
  if (adapter.empty()) return;
  ModelSource{adapter}.read(
      [&](const models::Checkpoint& files) { models::load_adapter(target, files); });
}

void DecoderSource::apply_adapter(models::CausalLM& target) const {
  if (adapter.empty()) return;
  add_adapter(target);
  // In half precision, most of a small update would be rounded away.
  const auto is_in_float32 = [](const auto& entry) {
    return entry.second.weight().dtype() == float32 && entry.second.parts().empty();
  };
  if (std::ranges::all_of(target.projections(), is_in_float32)) nn::merge_lora(target);
}

std::vector<Option> DecoderSource::options(std::vector<Option> others) {
  others.insert(
      others.begin(),
      {"--adapter", "FOLDER", "A LoRA adapter in peft's format, or its id on the hub", &adapter});
  others.insert(others.begin(), {"--quantize", "TYPE",
                                 "q4_0 or q8_0 quantizes the weights as they load", &quantize});
  std::vector<Option> all = ModelSource::options(others);
  all.front().help = "A Hugging Face folder, a GGUF file, or an id on the hub (required)";
  return all;
}

models::LoadOptions DecoderSource::load_options(const SharedOptions& shared) const {
  models::LoadOptions how{.device = shared.device()};
  if (!quantize.empty()) how.quantize = format_to_quantize(quantize);
  if (!shared.dtype_name.empty()) how.dtype = shared.dtype();
  return how;
}

Decoder DecoderSource::load(const SharedOptions& shared,
                            const std::function<void(const models::Tokenizer&)>& prepare) const {
  models::LoadOptions how = load_options(shared);
  std::optional<Decoder> decoder;
  read([&](const models::Checkpoint& checkpoint) {
    models::task_of(checkpoint, models::Task::generate);
    const models::Tokenizer tokenizer = models::Tokenizer::load(checkpoint);
    if (prepare) prepare(tokenizer);
    LoadingBar bar;
    how.on_progress = [&](std::int64_t bytes, std::int64_t total) { bar.update(bytes, total); };
    decoder = {tokenizer, models::CausalLM::load(checkpoint, how)};
  });
  apply_adapter(*decoder.value().model);
  return std::move(decoder).value();
}

}  // namespace tenslet::cli
