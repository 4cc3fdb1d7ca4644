#include "loading/registry.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include <tenslet/models/causal_lm.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/transcriber.hpp>

#include "loading/json.hpp"

namespace tenslet::models {
namespace {

/// In the order of Task.
constexpr std::array task_names{"embed", "generate", "classify", "transcribe"};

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

const Family& find_family(const Json& config, std::optional<Task> wanted) {
  const Json type = config["model_type"];
  const auto found = std::ranges::find_if(families(), [&](const Family& family) {
    return type.is_null() ? wanted.value_or(family.task) == family.task
                          : type.string() == family.model_type;
  });
  if (found == families().end()) type.refuse(". " + supported());
  return *found;
}

bool has_one_label(const Json& config) {
  const Json labels = config["id2label"];
  if (!labels.is_null()) return labels["1"].is_null();
  return config["num_labels"].is_number() && config["num_labels"].number() == 1;
}

/// A name that transformers does not have is let through, for the model's weights to decide.
void require_supported_head(const Json& config, const Family& family) {
  for (const Json& entry : config["architectures"].elements()) {
    const std::string& name = entry.string();
    if (std::ranges::count(family.architectures, name) > 0) continue;
    for (const auto& [ending, purpose] : heads) {
      if (!name.ends_with(ending)) continue;
      const bool reranks = ending == heads.front().first && has_one_label(config);
      entry.refuse(fmt::format(": the model is {}, and not one to {} with. {}",
                               reranks ? "a reranker, which scores a query with a text" : purpose,
                               name_of(family.task), supported()));
    }
  }
}

/// Its pooling takes the place of any head that the model had when its training began.
bool is_sentence_model(const Checkpoint& checkpoint) {
  const std::vector<Json> modules = Json::if_present(checkpoint, "modules.json").elements();
  return modules.size() > 1 && modules[1]["type"].string_or("").ends_with("Pooling");
}

}  // namespace

const Family& family_of(const Checkpoint& checkpoint, std::optional<Task> wanted) {
  const Json config = Json::if_present(checkpoint, "config.json");
  const Family& family = find_family(config, wanted);
  if (wanted && family.task != wanted) {
    fail<UnsupportedError>("{}: model_type is \"{}\", which is a model to {} with, and not to {}",
                           checkpoint.name(), family.model_type, name_of(family.task),
                           name_of(*wanted));
  }
  return family;
}

DType dtype_for(const Checkpoint& checkpoint, const LoadOptions& options) {
  if (options.dtype) return *options.dtype;
  if (!family_of(checkpoint, {}).keeps_dtype) return float32;
  const Json config = Json::if_present(checkpoint, "config.json");
  const std::string stored = config["dtype"].string_or(config["torch_dtype"].string_or(""));
  if (stored == "float16") return float16;
  if (options.device.kind() != DeviceKind::cuda) return stored == "bfloat16" ? bfloat16 : float32;
  // CUDA's kernels for quantized weights take halves.
  if (stored != "bfloat16" && !options.quantize) return float32;
  // Before sm_80, the tensor cores have no bfloat16.
  return describe(options.device).architecture.starts_with("sm_7") ? float16 : bfloat16;
}

nn::Init skeleton_init(DType dtype) {
  if (!is_float(dtype) && dtype != float8_e4m3) {
    fail<ArgumentError>("load: expected a float dtype or float8_e4m3, but got {}",
                        to_string(dtype));
  }
  return {.dtype = is_float(dtype) ? dtype : float32,
          .device = "cpu",
          .fill = false,
          .allocate = false};
}

Task task_of(const Checkpoint& checkpoint, std::optional<Task> wanted) {
  const Family& family = family_of(checkpoint, wanted);
  if (family.task != Task::embed || !is_sentence_model(checkpoint)) {
    require_supported_head(Json::if_present(checkpoint, "config.json"), family);
  }
  return family.task;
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
    case Task::transcribe:
      return std::make_shared<Transcriber>(checkpoint, dtype, device);
    case Task::embed:
      break;
  }
  return std::make_shared<SentenceEmbedder>(checkpoint, SentenceEmbedder::Options{dtype, device});
}

}  // namespace tenslet::models
