// A checkpoint under a new head, as a folder that lasts while the Checkpoint does.
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <set>

#include <tenslet/files.hpp>
#include <tenslet/models/datasets.hpp>
#include <tenslet/models/text_encoder.hpp>

#include "fail.hpp"
#include "loading/config_fields.hpp"
#include "loading/folder.hpp"
#include "loading/name_table.hpp"
#include "loading/registry.hpp"
#include "loading/text_file.hpp"

namespace tenslet::models {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    std::string name = fs::temp_directory_path(error) / "tenslet-XXXXXX";
    if (!error && ::mkdtemp(name.data()) == nullptr) error = {errno, std::generic_category()};
    if (error) fail<FileError>("with_labels: cannot make a folder in TMPDIR: {}", error.message());
    path_ = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

const Family& classifier_family(const Checkpoint& source) {
  const std::string_view type = first_family_of(source).model_type;
  for (const Family& family : families()) {
    const bool classifies = family.task == Task::classify || family.task == Task::classify_texts;
    if (classifies && family.model_type == type) return family;
  }
  fail<UnsupportedError>("{}: model_type is \"{}\", which has no head that classifies",
                         source.name(), type);
}

bool has_labels(const Checkpoint& source, const Family& family,
                const std::vector<std::string>& labels) {
  if (task_of(source) != family.task) return false;
  std::vector<std::string> own;
  bool is_multi_label = false;
  ConfigFields(Json::required(source, config_file)).labels(own, is_multi_label);
  return !is_multi_label && std::ranges::is_permutation(own, labels);
}

std::string config_with(const Checkpoint& source, const Family& family,
                        const std::vector<std::string>& labels) {
  auto config = nlohmann::json::parse(read_text_file(source.require(config_file)));
  for (const char* key : {"id2label", "label2id", "num_labels", "problem_type"}) config.erase(key);
  config["architectures"] = family.architectures;
  for (std::size_t id = 0; id < labels.size(); ++id) {
    config["id2label"][std::to_string(id)] = labels[id];
    config["label2id"][labels[id]] = id;
  }
  return config.dump(2) + "\n";
}

/// As transformers starts a linear layer.
Tensor initial(const Shape& shape) {
  return shape.size() == 2 ? randn(shape, float32, "cpu") * 0.02 : zeros(shape, float32, "cpu");
}

/// The layers of a head that come before the classifier are kept, where the source has them.
void replace_head(NamedTensors& weights, const TextEncoder& encoder, std::int64_t labels) {
  const NameTable& table = encoder.name_table();
  const HeadLayout head = encoder.head_layout(false);
  const std::int64_t width = encoder.spec().width;
  NamedTensors made;
  if (!head.dense.empty()) {
    made[head.dense + "weight"] = initial({width, width});
    if (head.dense_bias) made[head.dense + "bias"] = initial({width});
  }
  if (!head.norm.empty()) {
    made[head.norm + "weight"] = ones({width}, float32, "cpu");
    if (head.norm_options.bias) made[head.norm + "bias"] = initial({width});
  }
  for (auto& [name, tensor] : made) {
    for (const std::string& stored : {name, canonical_name(table, name)}) {
      if (const auto found = weights.extract(stored)) tensor = found.mapped();
    }
  }
  made[head.classifier + "weight"] = initial({labels, width});
  made[head.classifier + "bias"] = initial({labels});
  std::erase_if(weights, [&](const auto& entry) {
    return is_head(table, canonical_name(table, entry.first));
  });
  weights.merge(made);
}

/// `network` has the new labels already.
void replace_head(NamedTensors& weights, const Network& network) {
  for (const auto& [name, tensor] : stored_weights(network.state_dict(), network.name_table())) {
    if (name.starts_with("classifier.")) weights[name] = initial(tensor.shape());
  }
}

}  // namespace

Checkpoint with_labels(const Checkpoint& source, const std::vector<std::string>& labels) {
  if (labels.size() < 2) {
    fail<ArgumentError>("a classifier needs at least two labels, but got {}", labels.size());
  }
  if (std::set(labels.begin(), labels.end()).size() < labels.size()) {
    fail<ArgumentError>("a classifier's labels must all differ");
  }
  const Family& family = classifier_family(source);
  if (has_labels(source, family, labels)) return source;

  const auto folder = std::make_shared<TemporaryFolder>();
  Checkpoint result(source.name(), [source, folder](const std::string& file) {
    std::optional<fs::path> path;
    if (file == config_file || file == weights_file) {
      path = folder->path() / file;
    } else if (file != "modules.json" && !file.starts_with(weights_file)) {
      path = source.find(file);
    }
    return path;
  });
  write_file(folder->path() / config_file, config_with(source, family, labels));
  const std::shared_ptr<Network> network = family.make(result, float32);
  NamedTensors weights = source.load_weights("cpu");
  if (family.task == Task::classify_texts) {
    replace_head(weights, static_cast<const TextEncoder&>(*network), std::ssize(labels));
  } else {
    replace_head(weights, *network);
  }
  save(folder->path() / weights_file, weights);
  return result;
}

}  // namespace tenslet::models
