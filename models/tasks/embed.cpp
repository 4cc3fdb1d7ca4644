#include <fmt/format.h>

#include <algorithm>

#include <tenslet/interop.hpp>
#include <tenslet/models/embedder.hpp>
#include <tenslet/models/llama.hpp>

#include "fail.hpp"
#include "layers/padded_input.hpp"
#include "layers/sentence_head.hpp"
#include "loading/folder.hpp"
#include "loading/name_table.hpp"
#include "loading/registry.hpp"
#include "loading/sentence_files.hpp"
#include "tasks/text_runner.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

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

std::shared_ptr<Network> encoder_skeleton(const Checkpoint& folder, DType dtype) {
  const Family& family = first_family_of(folder);
  if (!family.can_embed) {
    // The encoder may lie in a folder of its own, which has not been looked at.
    if (family.task != Task::embed) task_of(folder, Task::embed);
    return family.make(folder, dtype);
  }
  LlamaConfig config = LlamaConfig::read(folder);
  // It is usually stored without its head, which no result here depends on.
  config.tied_head |= !folder.open_weights()->tensors().contains("lm_head.weight");
  return std::make_shared<Llama>(skeleton<Llama>(folder, config, dtype));
}

TextEncoder::Spec spec_of(const nn::Child<Network>& encoder) {
  const auto* decoder = encoder.get_if<Llama>();
  if (decoder == nullptr) return nn::Child<TextEncoder>(encoder)->spec();
  const CausalLM::Spec spec = decoder->spec();
  return {.vocabulary = spec.vocabulary,
          .positions = std::min(spec.positions, spec.original_positions.value_or(INT64_MAX)),
          .width = decoder->config().width};
}

/// As sentence-transformers counts them: with the special tokens before it, but not one after.
std::int64_t count_prompt_tokens(const Tokenizer& tokenizer, const std::string& prompt) {
  const std::vector<Offsets> offsets = tokenizer.tokenize(prompt, {.offsets = true}).offsets;
  return std::ssize(offsets) - (!offsets.empty() && offsets.back().sequence < 0 ? 1 : 0);
}

/// A chat that is too long keeps the tokens with which the template ends any text.
Tokens tokenize_chat(const TextRunner& runner, const std::string& prompt, std::string_view text) {
  const auto encode = [&](std::string_view content) {
    std::vector<ChatMessage> messages{{"system", prompt}, {"user", std::string(content)}};
    if (prompt.empty()) messages.erase(messages.begin());
    return runner.tokenizer().encode_chat(messages, {}, /*add_generation_prompt=*/false);
  };
  std::vector<std::int32_t> ids = encode(text);
  const std::int64_t excess = std::ssize(ids) - runner.max_length();
  if (excess > 0) {
    const std::vector<std::int32_t> one = encode("a");
    const std::vector<std::int32_t> other = encode("1");
    const std::int64_t ending =
        std::mismatch(one.rbegin(), one.rend(), other.rbegin(), other.rend()).first - one.rbegin();
    const auto end = ids.end() - std::min(ending, runner.max_length());
    ids.erase(end - excess, end);
  }
  return {.ids = ids, .type_ids = std::vector<std::int32_t>(ids.size()), .truncated = excess > 0};
}

}  // namespace

struct SentenceEmbedder::State {
  // Members are made in this order, so all the small files are checked before the weights are read.
  State(nn::Module& owner, const Checkpoint& checkpoint, const Options& options)
      : settings(SentenceFiles::read(checkpoint)),
        encoder(owner.add_child("encoder", encoder_skeleton(settings.transformer, options.dtype))),
        spec(spec_of(encoder)),
        runner({encoder, spec, std::bind_front(&State::forward, this)},
               Tokenizer::load(settings.transformer, {.force_lowercase = settings.lowercase}),
               settings.max_length, options.batch_tokens),
        head(owner, checkpoint, settings.head, spec.width, options.device) {
    if (settings.max_dimensions) head.truncate(*settings.max_dimensions);
    if (settings.head.empty()) require_no_head(checkpoint, encoder->name_table());
    encoder->load_checkpoint(settings.transformer,
                             {.dtype = options.dtype, .device = options.device});
    if (!settings.transformer_folder.empty()) add_sentence_files(checkpoint, outer_files);
  }

  Tensor forward(const EncoderInput& input, const TextSpans& spans) const {
    const auto* decoder = encoder.get_if<Llama>();
    return head(decoder != nullptr ? decoder->encode(input)
                                   : nn::Child<TextEncoder>(encoder)->encode(input),
                spans);
  }

  const std::string& prompt(const std::optional<std::string>& name) const {
    if (!name) return settings.default_prompt;
    const auto found = settings.prompts.find(*name);
    if (found != settings.prompts.end()) return found->second;
    std::vector<std::string_view> names;
    for (const auto& [known, text] : settings.prompts) names.push_back(known);
    fail<ArgumentError>("embed: the model has no prompt named '{:.80}'. It has {:.400}", *name,
                        names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }

  SentenceFiles settings;
  nn::Child<Network> encoder;
  TextEncoder::Spec spec;
  TextRunner runner;
  SentenceHead head;
  /// sentence-transformers' files, if they are not in the encoder's folder.
  ModelFiles outer_files;
};

SentenceEmbedder::SentenceEmbedder(const Checkpoint& checkpoint, const Options& options) {
  TextRunner::require_valid(options);
  task_of(checkpoint, Task::embed);
  state_ = std::make_shared<const State>(*this, checkpoint, options);
  eval();
}

Tensor SentenceEmbedder::operator()(const Tensor& ids, const Tensor& keep) const {
  const EncoderInput input = padded_input(state_->spec, ids, keep, {});
  return state_->forward(input, TextSpans::of_padded(ids, keep));
}

ModelFiles SentenceEmbedder::files() const {
  const ModelFiles inner = state_->encoder->files();
  const std::string& folder = state_->settings.transformer_folder;
  ModelFiles all = state_->outer_files;
  for (const auto& [name, text] : inner.contents) all.contents[file_in(folder, name)] = text;
  for (const auto& [name, tensors] : inner.weights) all.weights[file_in(folder, name)] = tensors;
  all.lost.insert(all.lost.end(), inner.lost.begin(), inner.lost.end());
  all.heads = inner.heads;
  state_->head.add_weights(all);
  return all;
}

void SentenceEmbedder::embed(TextJob<std::span<const float>>& job,
                             const std::optional<std::string>& prompt_name) const {
  const TextRunner& runner = state_->runner;
  const std::string& prompt = state_->prompt(prompt_name);
  const bool is_chat = state_->settings.is_chat;
  const bool skips_prompt = !prompt.empty() && !state_->settings.pools_prompt;
  const std::int64_t unpooled = skips_prompt ? count_prompt_tokens(tokenizer(), prompt) : 0;
  const auto split = [&](std::string_view text) {
    if (prompt.empty() && !is_chat) return runner.tokenize(text);
    // So that a bad byte's position is the one in the text.
    utf8::require_valid(text);
    if (is_chat) return TokenSequences{{tokenize_chat(runner, prompt, text)}};
    TokenSequences sequences = runner.tokenize(std::string(prompt).append(text));
    sequences[0].unpooled = unpooled;
    return sequences;
  };
  runner.run("embed", job, split,
             [](std::string_view, const TokenSequences& sequences) { return sequences[0].values; });
}

Embeddings SentenceEmbedder::embed(const std::vector<std::string>& texts,
                                   const std::optional<std::string>& prompt_name) const {
  const std::int64_t width = dimensions();
  const Tensor vectors = empty({std::ssize(texts), width}, float32, "cpu");
  const SharedView memory = lend(vectors);
  std::vector<char> is_truncated(texts.size());
  const auto store = [&](std::size_t at, const TextResult<std::span<const float>>& result) {
    if (std::ssize(result.value) != width) {
      fail<ArgumentError>("the model has {} dimensions, but its layers give {}", width,
                          result.value.size());
    }
    std::ranges::copy(result.value, static_cast<float*>(memory.data) + at * width);
    is_truncated[at] = static_cast<char>(result.truncated);
  };
  auto job = list_job<std::span<const float>>("embed: the text", texts, store);
  embed(job, prompt_name);
  return {vectors, positions_of(is_truncated)};
}

std::int64_t SentenceEmbedder::dimensions() const { return state_->head.dimensions(); }

std::int64_t SentenceEmbedder::max_length() const { return state_->runner.max_length(); }

std::string SentenceEmbedder::describe_head() const { return state_->head.description(); }

const Tokenizer& SentenceEmbedder::tokenizer() const { return state_->runner.tokenizer(); }

const std::map<std::string, std::string>& SentenceEmbedder::prompts() const {
  return state_->settings.prompts;
}

}  // namespace tenslet::models
