// An encoder under its family's head, and the two tasks that label a whole text or pair.
#include <nlohmann/json.hpp>

#include <algorithm>

#include <tenslet/models/text_classifier.hpp>

#include "fail.hpp"
#include "layers/parts.hpp"
#include "loading/config_fields.hpp"
#include "loading/registry.hpp"
#include "loading/sentence_files.hpp"
#include "tasks/predictions.hpp"
#include "tasks/text_runner.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

/// The encoder's names under its base prefix, as a model with a head stores them, and the head's.
NameTable names_with_head(const NameTable& encoder, const HeadLayout& head) {
  const std::string& prefix = encoder.base_prefix;
  NameTable table{.base_prefix = prefix, .ignored = encoder.ignored};
  for (NameTable::Rule rule : encoder.rules) {
    rule.name.insert(0, "encoder.");
    for (std::string& stored : rule.stored) stored.insert(0, prefix);
    table.rules.push_back(std::move(rule));
  }
  table.rules.insert(table.rules.end(), {{"encoder.", {prefix}},
                                         {"dense.", {head.dense}},
                                         {"norm.", {head.norm}},
                                         {"classifier.", {head.classifier}}});
  // A head may use what the encoder alone passes over, as BERT's does the pooler.
  table.ignored.insert(table.ignored.end(), encoder.kept.begin(), encoder.kept.end());
  std::erase_if(table.ignored, [&](const std::string& start) {
    return head.dense.starts_with(start) || head.dense.starts_with(prefix + start);
  });
  return table;
}

/// A cross-encoder that sentence-transformers saved may state one.
std::optional<std::int64_t> stated_max_length(const Checkpoint& checkpoint) {
  const std::vector<Json> modules = Json::if_present(checkpoint, "modules.json").elements();
  if (modules.empty()) return {};
  if (modules.size() > 1) modules[1]["type"].refuse(" after a model that has a head");
  Json::if_present(checkpoint, "config_sentence_transformers.json")["default_prompt_name"]
      .allow_only_unset();
  const Json config = Json::if_present(checkpoint, "sentence_bert_config.json");
  config["do_lower_case"].allow_only_unset();
  config["modality_config"]["message"].allow_only_unset();
  return read_max_length(config);
}

constexpr auto only_logit = [](const auto&, const TokenSequences& sequences) {
  return sequences[0].values[0];
};

}  // namespace

struct EncoderWithHead::State {
  /// `states` are of tokens, or of whole texts.
  Tensor logits_of(Tensor states) const {
    const auto drop = [&](double p) { return dropout(states, live_dropout(p, *encoder)); };
    if (!head.dense.empty()) states = head.activation(dense(drop(head.dense_dropout)));
    if (!head.norm.empty()) states = norm(states);
    return classifier(drop(head.classifier_dropout));
  }

  Tensor pooled(const Tensor& states, const TextSpans& spans) const {
    return pool(states, spans, head.pools_by_mean ? Pooling::mean : Pooling::first)
        .to(states.dtype());
  }

  Tensor run_packed(const EncoderInput& input, const TextSpans& spans) const {
    const Tensor states = encoder->encode(input);
    const Tensor logits = logits_of(per_token ? states : pooled(states, spans));
    if (logits.size(-1) != std::ssize(labels)) {
      fail<ArgumentError>("the model has {} labels, but its head gives {} logits", labels.size(),
                          logits.size(-1));
    }
    return logits.to(float32);
  }

  bool per_token = false;
  HeadLayout head;
  std::vector<std::string> labels{"LABEL_0", "LABEL_1"};
  bool multi_label = false;
  nn::Child<TextEncoder> encoder;
  nn::Child<> dense;
  nn::Child<> norm;
  nn::Child<> classifier;
  std::optional<TextRunner> runner;
};

// All the small files are checked before the weights are fetched.
EncoderWithHead::EncoderWithHead(const Checkpoint& checkpoint, const Options& options, Task task) {
  TextRunner::require_valid(options);
  const auto state = std::make_shared<State>();
  state->per_token = task == Task::tag;
  state->encoder = add_child("encoder", skeleton_for<TextEncoder>(task, checkpoint, options.dtype));
  const TextEncoder& encoder = *state->encoder;
  const HeadLayout& head = state->head = encoder.head_layout(state->per_token);

  ConfigFields fields(Json(checkpoint.require("config.json")));
  fields.set("architectures", std::vector{head.architecture});
  if (task == Task::classify_texts) {
    fields.labels(state->labels, state->multi_label);
  } else {
    fields.labels(state->labels);
  }
  Metadata settings = fields.settings();
  settings.insert(encoder.settings().begin(), encoder.settings().end());

  const nn::Init init = skeleton_init(options.dtype);
  const std::int64_t width = encoder.spec().width;
  const auto add_linear = [&](const char* name, std::int64_t out, bool has_bias) {
    return add_child(name, nn::Linear({.in = width, .out = out, .bias = has_bias}, init));
  };
  if (!head.dense.empty()) state->dense = add_linear("dense", width, head.dense_bias);
  if (!head.norm.empty()) state->norm = add_child("norm", nn::LayerNorm(head.norm_options, init));
  state->classifier = add_linear("classifier", std::ssize(state->labels), true);
  set_format(std::move(settings), names_with_head(encoder.name_table(), head));

  const auto forward = std::bind_front(&State::run_packed, state.get());
  state->runner.emplace(
      TextRunner::Model{state->encoder, encoder.spec(), forward, state->per_token},
      Tokenizer::load(checkpoint), stated_max_length(checkpoint), options.batch_tokens);
  state_ = state;
  load_checkpoint(checkpoint, {.dtype = options.dtype, .device = options.device});
}

Tensor EncoderWithHead::operator()(const Tensor& ids, const std::optional<Tensor>& keep,
                                   const std::optional<Tensor>& token_types) const {
  const Tensor states = (*state_->encoder)(ids, keep, token_types);
  if (state_->per_token) return state_->logits_of(states);
  return state_->logits_of(state_->pooled(states, TextSpans::of_padded(ids, keep)));
}

const std::vector<std::string>& EncoderWithHead::labels() const { return state_->labels; }

std::int64_t EncoderWithHead::max_length() const { return runner().max_length(); }

const Tokenizer& EncoderWithHead::tokenizer() const { return runner().tokenizer(); }

const TextRunner& EncoderWithHead::runner() const { return *state_->runner; }

bool EncoderWithHead::is_multi_label() const { return state_->multi_label; }

void TextClassifier::classify(TextJob<Predictions>& job, std::int64_t top) const {
  if (top < 1) fail<ArgumentError>("classify: top must be at least 1, but is {}", top);
  runner().run(
      "classify", job, [&](std::string_view text) { return runner().tokenize(text); },
      [&](std::string_view, const TokenSequences& sequences) {
        return likeliest(sequences[0].values, labels(), is_multi_label(), top);
      });
}

std::vector<TextResult<Predictions>> TextClassifier::classify(const std::vector<std::string>& texts,
                                                              std::int64_t top) const {
  std::vector<TextResult<Predictions>> results(texts.size());
  auto job = list_job<Predictions>("classify: the text", texts, [&](std::size_t at, auto result) {
    results[at] = std::move(result);
  });
  classify(job, top);
  return results;
}

void Reranker::rerank(std::string_view query, TextJob<float>& documents) const {
  if (const std::size_t valid = utf8::valid_length(query); valid < query.size()) {
    fail<ArgumentError>("rerank: the query is not UTF-8, from byte {} on", valid);
  }
  runner().run(
      "rerank", documents, [&](std::string_view text) { return runner().tokenize(query, text); },
      only_logit);
}

std::vector<TextResult<float>> Reranker::score(std::span<const QueryAndDocument> pairs) const {
  std::vector<TextResult<float>> logits(pairs.size());
  ListJob<QueryAndDocument, TextResult<float>> job(
      "score: the pair", pairs.size(), [&](std::size_t at) { return pairs[at]; },
      [&](std::size_t at, TextResult<float> logit) { logits[at] = logit; });
  runner().run(
      "score", job,
      [&](const QueryAndDocument& pair) { return runner().tokenize(pair.query, pair.document); },
      only_logit);
  return logits;
}

Relevance Reranker::rerank(std::string_view query,
                           const std::vector<std::string>& documents) const {
  std::vector<float> logits(documents.size());
  std::vector<char> is_truncated(documents.size());
  auto job = list_job<float>("rerank: the document", documents, [&](std::size_t at, auto result) {
    logits[at] = result.value;
    is_truncated[at] = result.truncated;
  });
  rerank(query, job);
  return {std::move(logits), positions_of(is_truncated)};
}

}  // namespace tenslet::models
