#include <algorithm>

#include <tenslet/compile.hpp>
#include <tenslet/models/bert.hpp>
#include <tenslet/models/embedder.hpp>

#include "fail.hpp"
#include "layers/sentence_head.hpp"
#include "loading/json.hpp"
#include "tasks/batches.hpp"

namespace tenslet::models {
namespace {

/// Each may load weights, or cost a request to the hub.
constexpr std::size_t max_modules = 32;

/// What sentence-transformers' own files say about a model.
struct Pipeline {
  /// Where BERT and its tokenizer are.
  Checkpoint transformer;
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

Head read_head(const Checkpoint& checkpoint, const Pipeline& pipeline, std::int64_t width,
               Device device) {
  Head head(checkpoint, pipeline.head, width, device);
  if (pipeline.max_dimensions) head.truncate(*pipeline.max_dimensions);
  return head;
}

}  // namespace

struct SentenceEmbedder::State {
  // Members are made in this order, so all the small files are checked before the weights are read.
  State(const Checkpoint& checkpoint, const Pipeline& pipeline, const Options& chosen)
      : options(chosen),
        prompt(pipeline.prompt),
        config(BertConfig::read(pipeline.transformer)),
        tokenizer(pipeline.transformer, {.force_lowercase = pipeline.lowercase}),
        max_length(std::min(config.positions,
                            pipeline.max_length.value_or(
                                tokenizer.stated_max_length().value_or(config.positions)))),
        head(read_head(checkpoint, pipeline, config.width, options.device)),
        bert(Bert::load(pipeline.transformer, options.dtype, options.device)),
        forward(compile([this](const Tensor& ids, const Tensor& keep) {
          const NoGradScope no_grad;
          return head(bert(ids, keep), keep);
        })) {}

  Tokens tokenize(const std::string& text, std::size_t position) const {
    Tokens tokens;
    try {
      tokens = tokenizer.encode(prompt + text, max_length);
    } catch (const ArgumentError& error) {
      fail<ArgumentError>("embed: the text at index {}: {}", position, error.what());
    }
    for (const std::int32_t id : tokens.ids) {
      if (id < config.vocabulary) continue;
      fail<ArgumentError>("embed: the text at index {} has token {}, but the model knows only {}",
                          position, id, config.vocabulary);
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
    return forward(tensor(ids, shape, options.device), tensor(keep, shape, options.device))
        .to_vector<float>();
  }

  Options options;
  std::string prompt;
  BertConfig config;
  WordPiece tokenizer;
  std::int64_t max_length;
  Head head;
  Bert bert;
  std::function<Tensor(const Tensor&, const Tensor&)> forward;
};

SentenceEmbedder::SentenceEmbedder(const Checkpoint& checkpoint, const Options& options) {
  if (options.batch_tokens < 1) {
    fail<ArgumentError>("SentenceEmbedder: expected a positive batch_tokens, but got {}",
                        options.batch_tokens);
  }
  // An absent device is reported before anything is read, or downloaded.
  describe(options.device);
  state_ = std::make_shared<const State>(checkpoint, read_pipeline(checkpoint), options);
}

Embeddings SentenceEmbedder::embed(const std::vector<std::string>& texts) const {
  Embeddings result;
  std::vector<Tokens> tokens;
  std::vector<std::int64_t> lengths;
  for (const std::string& text : texts) {
    tokens.push_back(state_->tokenize(text, tokens.size()));
    if (tokens.back().truncated) result.truncated.push_back(std::ssize(lengths));
    lengths.push_back(std::ssize(tokens.back().ids));
  }

  const std::int64_t width = dimensions();
  std::vector<float> vectors(texts.size() * width);
  for (const Batch& batch : plan_batches(lengths, max_length(), state_->options.batch_tokens)) {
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

const WordPiece& SentenceEmbedder::tokenizer() const { return state_->tokenizer; }

}  // namespace tenslet::models
