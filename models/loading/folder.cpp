#include "loading/folder.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <array>
#include <optional>
#include <vector>

#include <tenslet/models/interrupt.hpp>

#include "fail.hpp"
#include "gguf/model.hpp"
#include "loading/json.hpp"
#include "loading/text_file.hpp"

namespace tenslet::models {
namespace {

namespace fs = std::filesystem;

constexpr const char* modules_file = "modules.json";
constexpr const char* tokenizer_file = "tokenizer.json";
/// What a tokenizer has in place of that file.
constexpr std::array vocabulary_files{"vocab.txt", "vocab.json", "merges.txt"};
constexpr std::array other_files{
    "tokenizer_config.json",    "special_tokens_map.json", "added_tokens.json",
    "chat_template.jinja",      "normalizer.json",         "generation_config.json",
    "preprocessor_config.json", "processor_config.json",   "sentence_bert_config.json"};

/// A model that does not need a file still loads if that file is damaged, or is not in the cache.
void add_file(const Checkpoint& checkpoint, const std::string& name, ModelFiles& files) {
  try {
    const std::optional<fs::path> path = checkpoint.find(name);
    if (!path) return;
    if (name.ends_with(weights_file)) {
      files.weights[name] = tenslet::load(*path, "cpu");
    } else {
      files.contents[name] = read_text_file(*path);
    }
  } catch (const FileError& error) {
    files.lost.emplace_back(error.what());
  }
}

/// A tokenizer that is damaged or not supported is no reason to refuse the weights.
ModelFiles gguf_companions(const GgufModel& model) {
  ModelFiles files;
  // Such a model cannot be saved, and tokenizer.json takes a noticeable time to make.
  if (model.is_quantized()) return files;
  for (const char* name :
       {config_file, "generation_config.json", "tokenizer_config.json", tokenizer_file}) {
    try {
      const nlohmann::json value = model.json_file(name);
      if (!value.is_null()) files.contents[name] = value.dump();
    } catch (const Error& error) {
      files.lost.emplace_back(error.what());
    }
  }
  return files;
}

/// The files that a reader of the folder would take for this model's, if it found them there.
std::vector<std::string> recognized_files(const ModelFiles& files) {
  std::vector<std::string> names{other_files.begin(), other_files.end()};
  names.insert(names.end(), {modules_file, tokenizer_file});
  if (!files.contents.contains(tokenizer_file)) {
    names.insert(names.end(), vocabulary_files.begin(), vocabulary_files.end());
  }
  return names;
}

/// Whether the folder's config.json says anything that ours contradicts, beyond a dtype.
bool holds_another_model(const fs::path& folder, const ModelFiles& files) {
  std::error_code ignored;
  const auto ours = files.contents.find(config_file);
  if (ours == files.contents.end() || !fs::exists(folder / config_file, ignored)) return false;
  // This holds the file to the limits on JSON.
  const Json checked(folder / config_file);
  const auto theirs = nlohmann::json::parse(read_text_file(folder / config_file));
  const auto settings = nlohmann::json::parse(ours->second);
  for (const auto& [key, value] : settings.items()) {
    const bool describes_saving = key.ends_with("dtype") || key == "transformers_version";
    if (!describes_saving && theirs.contains(key) && theirs[key] != value) return true;
  }
  return false;
}

void require_no_strays(const fs::path& folder, const ModelFiles& files) {
  std::vector<std::string> strays = recognized_files(files);
  std::erase_if(strays, [&](const std::string& name) {
    std::error_code ignored;
    return files.contents.contains(name) || !fs::exists(folder / name, ignored);
  });
  if (strays.empty() || !holds_another_model(folder, files)) return;
  fail<FileError>(
      "{}: holds another model, whose {} would be taken for this one's. Remove that, or save to "
      "another folder",
      folder.string(), fmt::format("{}", fmt::join(strays, ", ")));
}

/// Those of the weights that are in a folder now. Unreadable ones have nothing to lose.
TensorInfos tensors_in(const fs::path& folder) {
  try {
    return Checkpoint(folder).open_weights()->tensors();
  } catch (const Error&) {
    return {};
  }
}

void require_no_lost_heads(const fs::path& folder, const ModelFiles& files) {
  if (files.heads.empty()) return;
  for (const auto& [file, weights] : files.weights) {
    const TensorInfos present = tensors_in((folder / file).parent_path());
    for (const std::string& name : files.heads) {
      if (!present.contains(name) || weights.contains(name)) continue;
      fail<FileError>(
          "{}: holds {}, which this model was loaded without and would erase. Save to another "
          "folder",
          folder.string(), name);
    }
  }
}

fs::path with_its_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) {
    fail<FileError>("{}: cannot make a folder of it: {}", path.parent_path().string(),
                    error.message());
  }
  return path;
}

void add_weights(FileTransaction& transaction, const fs::path& path, const NamedTensors& weights) {
  TensorInfos infos;
  for (const auto& [name, tensor] : weights) {
    // PyTorch's counters are int64.
    infos[name] = {tensor.dtype() == int32 ? int64 : tensor.dtype(), tensor.shape()};
  }
  const auto make = [&](const std::string& name) {
    InterruptScope::poll();
    const Tensor& tensor = weights.at(name);
    return tensor.dtype() == int32 ? tensor.to("cpu").to(int64) : tensor;
  };
  transaction.save(path, infos, make, {{"format", "pt"}});
}

}  // namespace

ModelFiles read_companions(const Checkpoint& checkpoint) {
  if (const GgufModel* model = checkpoint.gguf()) return gguf_companions(*model);
  ModelFiles files;
  add_file(checkpoint, config_file, files);
  add_file(checkpoint, tokenizer_file, files);
  if (!files.contents.contains(tokenizer_file)) {
    for (const char* name : vocabulary_files) add_file(checkpoint, name, files);
  }
  for (const char* name : other_files) add_file(checkpoint, name, files);
  add_sentence_files(checkpoint, files);
  return files;
}

void add_sentence_files(const Checkpoint& checkpoint, ModelFiles& files) {
  std::vector<std::string> folders;
  try {
    const std::vector<Json> modules = Json::if_present(checkpoint, modules_file).elements();
    if (modules.empty() || modules.size() > max_modules) return;
    for (auto module = modules.begin() + 1; module != modules.end(); ++module) {
      folders.push_back((*module)["path"].string());
    }
  } catch (const FileError&) {
    // An offline cache may not know whether there is such a file. Only an embedder needs it.
    return;
  }
  add_file(checkpoint, modules_file, files);
  add_file(checkpoint, "config_sentence_transformers.json", files);
  for (const std::string& folder : folders) {
    if (folder.empty()) continue;
    for (const char* name : {config_file, weights_file}) {
      add_file(checkpoint, file_in(folder, name), files);
    }
  }
}

std::string file_in(const std::string& folder, const std::string& file) {
  return (fs::path(folder) / file).lexically_normal();
}

Shapes shapes_of(const NamedTensors& state) {
  Shapes shapes;
  for (const auto& [name, tensor] : state) shapes[name] = tensor.shape();
  return shapes;
}

void require_shapes(const NamedTensors& state, Shapes expected) {
  std::vector<std::string> faults;
  for (const auto& [name, tensor] : state) {
    if (is_fp8(tensor.dtype())) {
      fail<UnsupportedError>("save: a model's folder cannot hold FP8 weights; save before to_fp8");
    }
    const auto found = expected.extract(name);
    if (!found) {
      faults.push_back(name + " is new");
    } else if (tensor.shape() != found.mapped()) {
      faults.push_back(fmt::format("{} was {}, but is {}", name, to_string(found.mapped()),
                                   to_string(tensor.shape())));
    }
  }
  for (const auto& [name, shape] : expected) faults.push_back(name + " is gone");
  if (faults.empty()) return;
  fail<UnsupportedError>(
      "save: config.json cannot describe the model as it now is, so save its state_dict instead:"
      "\n  {}",
      fmt::format("{}", fmt::join(faults, "\n  ")));
}

std::string updated_config(const std::string& original, const Metadata& settings, DType dtype) {
  auto config = original.empty() ? nlohmann::json() : nlohmann::json::parse(original);
  for (const auto& [key, value] : settings) config[key] = nlohmann::json::parse(value);
  if (settings.contains("id2label")) config.erase("num_labels");
  // Under another label, transformers would round the weights as it loads them.
  config["dtype"] = to_string(dtype);
  if (config.contains("torch_dtype")) config["torch_dtype"] = to_string(dtype);
  return config.dump(2) + "\n";
}

void ModelFiles::save(const fs::path& folder) const {
  if (folder.empty()) fail<FileError>("save: the folder's name is empty");
  require_no_strays(folder, *this);
  require_no_lost_heads(folder, *this);
  FileTransaction transaction;
  for (const auto& [name, tensors] : weights) {
    add_weights(transaction, with_its_folder(folder / name), tensors);
  }
  for (const auto& [name, text] : contents) transaction.write(with_its_folder(folder / name), text);
  transaction.commit();
  if (lost.empty()) return;
  fail<FileError>(
      "{}: the weights are saved, but not the files that could not be read with the model:\n  {}",
      folder.string(), fmt::format("{}", fmt::join(lost, "\n  ")));
}

}  // namespace tenslet::models
