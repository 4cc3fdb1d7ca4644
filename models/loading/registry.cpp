#include "loading/registry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/image_embedder.hpp>
#include <tenslet/models/text_classifier.hpp>
#include <tenslet/models/transcriber.hpp>

#include "loading/json.hpp"
#include "loading/sentence_files.hpp"

namespace tenslet::models {
namespace {

/// In the order of Task.
constexpr std::array task_names{"embed",          "generate", "classify", "transcribe",
                                "classify texts", "rerank",   "tag",      "embed pictures"};

/// How the name of an architecture ends if it has a head, and what that makes the model.
constexpr std::array<std::pair<std::string_view, std::string_view>, 6> heads{{
    {"ForSequenceClassification", "a classifier of texts"},
    {"ForTokenClassification", "a tagger, which labels each token"},
    {"ForQuestionAnswering", "for finding the answer to a question in a text"},
    {"ForMultipleChoice", "for choosing among answers"},
    {"ForAudioClassification", "a classifier of sounds"},
    {"ForCausalLM", "a decoder alone, for generating text"},
}};

const char* name_of(Task task) { return task_names.at(static_cast<std::size_t>(task)); }

std::string supported() {
  std::string text = "Supported are:";
  for (const Family& family : families()) {
    text += fmt::format("\n  {}, to {}: {}", family.model_type, name_of(family.task),
                        fmt::join(family.architectures, ", "));
  }
  return text;
}

bool has_one_label(const Json& config) {
  const Json labels = config["id2label"];
  if (!labels.is_null()) return labels["1"].is_null();
  return config["num_labels"].is_number() && config["num_labels"].number() == 1;
}

/// What the architecture's name says that the model is. Empty if it says nothing.
std::string_view purpose_of(const std::string& architecture, const Json& config) {
  for (const auto& [ending, purpose] : heads) {
    if (!architecture.ends_with(ending)) continue;
    const bool reranks = ending == heads.front().first && has_one_label(config);
    return reranks ? "a reranker, which scores a query with a text" : purpose;
  }
  return {};
}

/// A name that transformers does not have is let through, for the model's weights to decide.
void require_supported_head(const Json& config, const Family& family) {
  for (const Json& entry : config["architectures"].elements()) {
    const std::string_view purpose = purpose_of(entry.string(), config);
    if (purpose.empty() || std::ranges::count(family.architectures, entry.string()) > 0) continue;
    entry.refuse(fmt::format(": the model is {}, and not one to {} with. {}", purpose,
                             name_of(family.task), supported()));
  }
}

const Family& first_of_type(const Json& config, std::optional<Task> wanted) {
  const Json type = config["model_type"];
  const Task task = wanted == Task::rerank ? Task::classify_texts : wanted.value_or(Task::embed);
  const auto usual = std::ranges::find(families(), task, &Family::task);
  const std::string name =
      type.string_or(usual == families().end() ? "" : std::string(usual->model_type));
  const auto found = std::ranges::find(families(), name, &Family::model_type);
  if (found == families().end()) type.refuse(". " + supported());
  return *found;
}

/// One that also has its language-model head can do both.
bool embeds_as_decoder(const Checkpoint& checkpoint, const Json& config,
                       std::optional<Task> wanted) {
  const auto is_headless = [](const Json& name) { return name.string().ends_with("Model"); };
  if (wanted == Task::generate &&
      std::ranges::none_of(config["architectures"].elements(), is_headless)) {
    return false;
  }
  try {
    return is_sentence_model(checkpoint);
  } catch (const FileError&) {
    // An offline cache may not know whether it has modules.json. Only an embedder needs that.
    if (wanted == Task::embed) throw;
    return false;
  }
}

struct Identity {
  const Family* family;
  Task task;
  /// Whether sentence-transformers' pooling takes the place of any head.
  bool is_pooled = false;
};

Identity identify(const Checkpoint& checkpoint, const Json& config, std::optional<Task> wanted) {
  const Family& first = first_of_type(config, wanted);
  if (first.can_embed ? embeds_as_decoder(checkpoint, config, wanted)
                      : first.task == Task::embed && is_sentence_model(checkpoint)) {
    return {&first, Task::embed, true};
  }
  for (const Json& entry : config["architectures"].elements()) {
    for (const Family& family : families()) {
      if (family.model_type != first.model_type ||
          std::ranges::count(family.architectures, entry.string()) == 0) {
        continue;
      }
      const bool reranks = family.task == Task::classify_texts && has_one_label(config);
      return {&family, reranks ? Task::rerank : family.task};
    }
  }
  return {&first, first.task};
}

void require_task(const Checkpoint& checkpoint, const Json& config, const Identity& found,
                  std::optional<Task> wanted) {
  if (!wanted || found.task == wanted) return;
  const std::vector<Json> names = config["architectures"].elements();
  const bool has_head = !found.is_pooled && found.task != Task::generate && !names.empty();
  const std::string_view purpose = has_head ? purpose_of(names[0].string(), config) : "";
  const auto name_beside = [](Task task, Task other) {
    if (task == Task::classify && other == Task::classify_texts) return "classify pictures";
    return task == Task::embed && other == Task::embed_pictures ? "embed texts" : name_of(task);
  };
  fail<UnsupportedError>(
      "{}: model_type is \"{}\", {} a model to {} with, and not to {}", checkpoint.name(),
      found.family->model_type,
      purpose.empty() ? "which is" : fmt::format("and its head makes it {}:", purpose),
      name_beside(found.task, *wanted), name_beside(*wanted, found.task));
}

}  // namespace

const Family& family_of(const Checkpoint& checkpoint, std::optional<Task> wanted) {
  const Json config = Json::if_present(checkpoint, "config.json");
  const Identity found = identify(checkpoint, config, wanted);
  require_task(checkpoint, config, found, wanted);
  return *found.family;
}

const Family& first_family_of(const Checkpoint& checkpoint) {
  return first_of_type(Json::if_present(checkpoint, "config.json"), {});
}

DType dtype_for(const Checkpoint& checkpoint, const LoadOptions& options) {
  if (options.dtype) return *options.dtype;
  if (!first_family_of(checkpoint).keeps_dtype) return float32;
  const Json config = Json::if_present(checkpoint, "config.json");
  const std::string stored = config["dtype"].string_or(config["torch_dtype"].string_or(""));
  const bool is_quantized = options.quantize || config["quantization_config"].is_set();
  // The CPU's int8 kernels take bfloat16.
  if (is_quantized && options.device.kind() == DeviceKind::cpu) return bfloat16;
  if (stored == "float16") return float16;
  if (options.device.kind() != DeviceKind::cuda) return stored == "bfloat16" ? bfloat16 : float32;
  // CUDA's kernels for quantized weights take halves.
  if (stored != "bfloat16" && !options.quantize) return float32;
  // Before sm_80, the tensor cores have no bfloat16.
  return describe(options.device).architecture.starts_with("sm_7") ? float16 : bfloat16;
}

nn::Init skeleton_init(DType dtype) {
  if (dtype == int8) dtype = bfloat16;
  if (!is_float(dtype) && dtype != float8_e4m3) {
    fail<ArgumentError>("load: expected a float dtype, float8_e4m3 or int8, but got {}",
                        to_string(dtype));
  }
  return {.dtype = is_float(dtype) ? dtype : float32,
          .device = "cpu",
          .fill = false,
          .allocate = false};
}

Task task_of(const Checkpoint& checkpoint, std::optional<Task> wanted) {
  const Json config = Json::if_present(checkpoint, "config.json");
  const Identity found = identify(checkpoint, config, wanted);
  if (!found.is_pooled) require_supported_head(config, *found.family);
  require_task(checkpoint, config, found, wanted);
  return found.task;
}

std::shared_ptr<CausalLM> CausalLM::load(const Checkpoint& checkpoint, const LoadOptions& options) {
  auto model = skeleton_for<CausalLM>(Task::generate, checkpoint, dtype_for(checkpoint, options));
  model->load_checkpoint(checkpoint, options);
  return model;
}

std::shared_ptr<Model> load(const Checkpoint& checkpoint, const LoadOptions& options) {
  const Task task = task_of(checkpoint);
  if (options.quantize && task != Task::generate) {
    fail<UnsupportedError>(
        "{}: is a model to {} with, and quantize is only for those that generate",
        checkpoint.name(), name_of(task));
  }
  const DType dtype = options.dtype.value_or(float32);
  const Device device = options.device;
  switch (task) {
    case Task::generate:
      return CausalLM::load(checkpoint, options);
    case Task::classify:
      return std::make_shared<ImageClassifier>(checkpoint, dtype, device);
    case Task::embed_pictures:
      return std::make_shared<ImageEmbedder>(checkpoint, dtype, device);
    case Task::transcribe:
      return std::make_shared<Transcriber>(checkpoint, dtype, device);
    case Task::classify_texts:
      return std::make_shared<TextClassifier>(checkpoint, TextModelOptions{dtype, device});
    case Task::rerank:
      return std::make_shared<Reranker>(checkpoint, TextModelOptions{dtype, device});
    case Task::tag:
      return std::make_shared<Tagger>(checkpoint, TextModelOptions{dtype, device});
    case Task::embed:
      break;
  }
  return std::make_shared<SentenceEmbedder>(checkpoint, TextModelOptions{dtype, device});
}

}  // namespace tenslet::models
