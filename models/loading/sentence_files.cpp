#include "loading/sentence_files.hpp"

#include <fmt/core.h>

#include "loading/folder.hpp"

namespace tenslet::models {
namespace {

void read_transformer_settings(const Json& config, SentenceFiles& files) {
  config["transformer_task"].allow_only({"feature-extraction"});
  config["module_output_name"].allow_only({"token_embeddings"});
  config["modality_config"]["text"]["method_output_name"].allow_only({"last_hidden_state"});
  const Json chat = config["modality_config"]["message"];
  chat["format"].allow_only({"flat"});
  chat["method_output_name"].allow_only({"last_hidden_state"});
  files.is_chat = chat.is_set();
  files.max_length = read_max_length(config);
  files.lowercase = config["do_lower_case"].boolean_or(false);
}

void read_model_settings(const Json& config, SentenceFiles& files) {
  config["model_type"].allow_only({"SentenceTransformer"});
  config["prompts"].for_each_member([&](const std::string& name, const Json& prompt) {
    files.prompts[name] = prompt.string_or("");
  });
  if (const Json name = config["default_prompt_name"]; name.is_set()) {
    files.default_prompt = config["prompts"][name.string()].string();
  }
  if (const Json limit = config["truncate_dim"]; !limit.is_null()) {
    files.max_dimensions = limit.integer(1);
  }
}

}  // namespace

SentenceFiles SentenceFiles::read(const Checkpoint& checkpoint) {
  const Json list = Json::if_present(checkpoint, "modules.json");
  if (list.is_null()) return {checkpoint};
  const std::vector<Json> modules = list.elements();
  if (!modules.empty() && module_class(modules[0]) != "Transformer") modules[0]["type"].refuse();
  if (modules.size() < 2) list.reject("a Transformer and then a Pooling module");
  if (modules.size() > max_modules) list.reject(fmt::format("at most {} modules", max_modules));

  SentenceFiles files{checkpoint.subfolder(modules[0]["path"].string()),
                      modules[0]["path"].string(),
                      {modules.begin() + 1, modules.end()}};
  read_transformer_settings(Json::if_present(files.transformer, "sentence_bert_config.json"),
                            files);
  read_model_settings(Json::if_present(checkpoint, "config_sentence_transformers.json"), files);
  const Checkpoint pooling = checkpoint.subfolder(modules[1]["path"].string());
  files.pools_prompt = Json::if_present(pooling, "config.json")["include_prompt"].boolean_or(true);
  return files;
}

bool is_sentence_model(const Checkpoint& checkpoint) {
  const std::vector<Json> modules = Json::if_present(checkpoint, "modules.json").elements();
  return modules.size() > 1 && modules[1]["type"].string_or("").ends_with("Pooling");
}

std::string module_class(const Json& module) {
  const std::string& type = module["type"].string();
  if (!type.starts_with("sentence_transformers.")) module["type"].refuse();
  return type.substr(type.rfind('.') + 1);
}

std::optional<std::int64_t> read_max_length(const Json& config) {
  for (const char* key :
       {"model_args", "tokenizer_args", "config_args", "model_kwargs", "processor_kwargs",
        "config_kwargs", "processing_kwargs", "tokenizer_name_or_path"}) {
    config[key].allow_only_unset();
  }
  const Json limit = config["max_seq_length"];
  return limit.is_null() ? std::nullopt : std::optional(limit.integer(1));
}

}  // namespace tenslet::models
