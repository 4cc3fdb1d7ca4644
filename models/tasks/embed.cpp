#include <algorithm>

#include <tenslet/compile.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/interrupt.hpp>
#include <tenslet/models/text_encoder.hpp>

#include "fail.hpp"
#include "layers/sentence_head.hpp"
#include "loading/folder.hpp"
#include "loading/json.hpp"
#include "loading/name_table.hpp"
#include "loading/registry.hpp"
#include "tasks/batches.hpp"

namespace tenslet::models {
namespace {

/// Tokenizing that many takes a few milliseconds.
constexpr std::size_t texts_between_polls = 256;

/// What sentence-transformers' own files say about a model.
struct Pipeline {
  /// Where the encoder and its tokenizer are.
  Checkpoint transformer;
  std::string transformer_folder;
  /// The entries of modules.json after that one.
  std::vector<Json> head;
  std::optional<std::int64_t> max_length;
  std::optional<std::int64_t> max_dimensions;
  bool lowercase = false;
  /// Goes before every text.
  std::string prompt;
};

void read_transformer_settings(const Json& config, Pipeline& pipeline) {
  config["transformer_task"].allow_only({"feature-extraction"});
  config["module_output_name"].allow_only({"token_embeddings"});
  config["modality_config"]["text"]["method_output_name"].allow_only({"last_hidden_state"});
  for (const char* key :
       {"model_args", "tokenizer_args", "config_args", "model_kwargs", "processor_kwargs",
        "config_kwargs", "processing_kwargs", "tokenizer_name_or_path"}) {
    config[key].allow_only_unset();
  }
  if (const Json limit = config["max_seq_length"]; !limit.is_null()) {
    pipeline.max_length = limit.integer(1);
  }
  pipeline.lowercase = config["do_lower_case"].boolean_or(false);
}

void read_model_settings(const Json& config, Pipeline& pipeline) {
  config["model_type"].allow_only({"SentenceTransformer"});
  if (const Json name = config["default_prompt_name"]; name.is_set()) {
    pipeline.prompt = config["prompts"][name.string()].string();
  }
  if (const Json limit = config["truncate_dim"]; !limit.is_null()) {
    pipeline.max_dimensions = limit.integer(1);
  }
}

Pipeline read_pipeline(const Checkpoint& checkpoint) {
  const Json list = Json::if_present(checkpoint, "modules.json");
  if (list.is_null()) return {checkpoint};
  const std::vector<Json> modules = list.elements();
  if (!modules.empty() && module_class(modules[0]) != "Transformer") modules[0]["type"].refuse();
  if (modules.size() < 2) list.reject("a Transformer and then a Pooling module");
  if (modules.size() > max_modules) list.reject(fmt::format("at most {} modules", max_modules));

  Pipeline pipeline{checkpoint.subfolder(modules[0]["path"].string()),
                    modules[0]["path"].string(),
                    {modules.begin() + 1, modules.end()}};
  read_transformer_settings(Json::if_present(pipeline.transformer, "sentence_bert_config.json"),
                            pipeline);
  read_model_settings(Json::if_present(checkpoint, "config_sentence_transformers.json"), pipeline);
  if (!pipeline.prompt.empty()) {
    const Json pooling =
        Json::if_present(checkpoint.subfolder(modules[1]["path"].string()), "config.json");
    if (!pooling["include_prompt"].boolean_or(true)) pooling["include_prompt"].refuse();
  }
  return pipeline;
}

/// Without modules.json, a head in the weights is what the model is for, whatever it is called.
void require_no_head(const Checkpoint& checkpoint, const NameTable& table) {
  const std::unique_ptr<WeightReader> weights = checkpoint.open_weights();
  for (const auto& [stored, info] : weights->tensors()) {
    const std::string name = canonical_name(table, stored);
    if (!is_head(table, name) || matches_any(table.ignored, name)) continue;
    fail<UnsupportedError>(
        "{}: holds {:.200}, so the model has a head for another task, and is not one to embed with",
        checkpoint.name(), stored);
  }
}

std::shared_ptr<TextEncoder> encoder_skeleton(const Pipeline& pipeline, DType dtype) {
  const Checkpoint& folder = pipeline.transformer;
  return std::static_pointer_cast<TextEncoder>(family_of(folder, Task::embed).make(folder, dtype));
}

}  // namespace

struct SentenceEmbedder::State {
  // Members are made in this order, so all the small files are checked before the weights are read.
  State(nn::Module& owner, const Checkpoint& checkpoint, const Pipeline& pipeline,
        const Options& options)
      : batch_tokens(options.batch_tokens),
        prompt(pipeline.prompt),
        encoder_folder(pipeline.transformer_folder),
        encoder(owner.add_child("encoder", encoder_skeleton(pipeline, options.dtype))),
        spec(encoder->spec()),
        tokenizer(Tokenizer::load(pipeline.transformer, {.force_lowercase = pipeline.lowercase})),
        max_length(std::min(
            spec.positions,
            pipeline.max_length.value_or(tokenizer.stated_max_length().value_or(spec.positions)))),
        head(owner, checkpoint, pipeline.head, spec.width, options.device) {
    if (pipeline.max_dimensions) head.truncate(*pipeline.max_dimensions);
    if (pipeline.head.empty()) require_no_head(checkpoint, encoder->name_table());
    encoder->load_checkpoint(pipeline.transformer,
                             {.dtype = options.dtype, .device = options.device});
    if (!encoder_folder.empty()) add_sentence_files(checkpoint, outer_files);
  }

  Tensor forward(const Tensor& ids, const Tensor& keep) const {
    return head((*encoder)(ids, keep), keep);
  }

  Tokens tokenize(const std::string& text, std::size_t position) const {
    Tokens tokens;
    try {
      tokens = tokenizer.tokenize(prompt + text, {.max_length = max_length});
      // A single text has one segment, and every text's tokens are held at once.
      tokens.type_ids = std::vector<std::int32_t>();
    } catch (const ArgumentError& error) {
      fail<ArgumentError>("embed: the text at index {}: {}", position, error.what());
    }
    for (const std::int32_t id : tokens.ids) {
      if (id < spec.vocabulary) continue;
      fail<ArgumentError>("embed: the text at index {} has token {}, but the model knows only {}",
                          position, id, spec.vocabulary);
    }
    return tokens;
  }

  /// A row of `dimensions` values for each row of the batch.
  std::vector<float> run(const Batch& batch, const std::vector<Tokens>& texts) const {
    const Shape shape{batch.rows, batch.length};
    std::vector<std::int32_t> ids(batch.rows * batch.length);
    std::vector<bool> keep(ids.size());
    for (std::int64_t row = 0; row < std::ssize(batch.texts); ++row) {
      const std::vector<std::int32_t>& text = texts[batch.texts[row]].ids;
      std::ranges::copy(text, ids.begin() + row * batch.length);
      std::fill_n(keep.begin() + row * batch.length, text.size(), true);
    }
    const Device device = encoder->device();
    return compiled(tensor(ids, shape, device), tensor(keep, shape, device)).to_vector<float>();
  }

  std::int64_t batch_tokens;
  std::string prompt;
  std::string encoder_folder;
  nn::Child<TextEncoder> encoder;
  TextEncoder::Spec spec;
  Tokenizer tokenizer;
  std::int64_t max_length;
  SentenceHead head;
  /// sentence-transformers' files, if they are not in the encoder's folder.
  ModelFiles outer_files;
  std::function<Tensor(const Tensor&, const Tensor&)> compiled =
      compile([this](const Tensor& ids, const Tensor& keep) {
        const NoGradScope no_grad;
        return forward(ids, keep);
      });
};

SentenceEmbedder::SentenceEmbedder(const Checkpoint& checkpoint, const Options& options) {
  if (options.batch_tokens < 1) {
    fail<ArgumentError>("SentenceEmbedder: expected a positive batch_tokens, but got {}",
                        options.batch_tokens);
  }
  // An absent device is reported before anything is read, or downloaded.
  describe(options.device);
  task_of(checkpoint, Task::embed);
  state_ = std::make_shared<const State>(*this, checkpoint, read_pipeline(checkpoint), options);
  eval();
}

Tensor SentenceEmbedder::operator()(const Tensor& ids, const Tensor& keep) const {
  return state_->forward(ids, keep);
}

ModelFiles SentenceEmbedder::files() const {
  const ModelFiles inner = state_->encoder->files();
  const std::string& folder = state_->encoder_folder;
  ModelFiles all = state_->outer_files;
  for (const auto& [name, text] : inner.contents) all.contents[file_in(folder, name)] = text;
  for (const auto& [name, tensors] : inner.weights) all.weights[file_in(folder, name)] = tensors;
  all.lost.insert(all.lost.end(), inner.lost.begin(), inner.lost.end());
  all.heads = inner.heads;
  state_->head.add_weights(all);
  return all;
}

Embeddings SentenceEmbedder::embed(const std::vector<std::string>& texts) const {
  if (state_->encoder->is_training()) {
    fail<ArgumentError>("embed: the model is in training mode; call its eval() first");
  }
  Embeddings result;
  std::vector<Tokens> tokens;
  std::vector<std::int64_t> lengths;
  for (const std::string& text : texts) {
    if (tokens.size() % texts_between_polls == 0) InterruptScope::poll();
    tokens.push_back(state_->tokenize(text, tokens.size()));
    if (tokens.back().truncated) result.truncated.push_back(std::ssize(lengths));
    lengths.push_back(std::ssize(tokens.back().ids));
  }

  const std::int64_t width = dimensions();
  std::vector<float> vectors(texts.size() * width);
  for (const Batch& batch : plan_batches(lengths, max_length(), state_->batch_tokens)) {
    InterruptScope::poll();
    const std::vector<float> rows = state_->run(batch, tokens);
    for (std::int64_t row = 0; row < std::ssize(batch.texts); ++row) {
      std::copy_n(rows.begin() + row * width, width, vectors.begin() + batch.texts[row] * width);
    }
  }
  result.vectors = tensor(vectors, Shape{std::ssize(texts), width}, "cpu");
  return result;
}

std::int64_t SentenceEmbedder::dimensions() const { return state_->head.dimensions(); }

std::int64_t SentenceEmbedder::max_length() const { return state_->max_length; }

std::string SentenceEmbedder::describe_head() const { return state_->head.description(); }

const Tokenizer& SentenceEmbedder::tokenizer() const { return state_->tokenizer; }

}  // namespace tenslet::models
