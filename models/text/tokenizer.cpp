#include <algorithm>
#include <array>
#include <utility>

#include <tenslet/models/tokenizer.hpp>

#include "text/pipeline.hpp"
#include "text/stages.hpp"

namespace tenslet::models {

struct Tokenizer::State : Pipeline {
  /// Appends what the decoder takes for an id, if anything.
  void add_spelling(std::int32_t id, bool skip_special, std::vector<std::string>& tokens) const {
    const std::string* token = vocabulary.token(id);
    const std::string* added = added_vocabulary.token(id);
    if (added == nullptr) {
      if (token != nullptr) tokens.push_back(*token);
      return;
    }
    if (skip_special && *is_special.find(id)) return;
    if (!decoder.is_byte_level()) return tokens.push_back(*added);
    // An added token stands for its own text, not for the bytes that its characters would spell.
    std::string& spelled = tokens.emplace_back();
    for (const char byte : *added) utf8::append(spelled, byte_to_character(byte));
  }
};

Tokenizer Tokenizer::load(const Checkpoint& checkpoint, const TokenizerOptions& options) {
  auto state = std::make_shared<State>();
  read_tokenizer_files(checkpoint, options, *state);
  return Tokenizer(std::move(state));
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text,
                                            const EncodeOptions& options) const {
  return tokenize(text, options).ids;
}

std::vector<std::int32_t> Tokenizer::encode(std::string_view text, std::string_view pair,
                                            const EncodeOptions& options) const {
  return tokenize(text, pair, options).ids;
}

Tokens Tokenizer::tokenize(std::string_view text, const EncodeOptions& options) const {
  return state_->post_processor(std::array{state_->encode(text, 0, options)}, options);
}

Tokens Tokenizer::tokenize(std::string_view text, std::string_view pair,
                           const EncodeOptions& options) const {
  const std::array texts{state_->encode(text, 0, options), state_->encode(pair, 1, options)};
  return state_->post_processor(texts, options);
}

std::string Tokenizer::decode(std::span<const std::int32_t> ids, bool skip_special_tokens) const {
  // Enough to spread the cost of a call to each stage, and few enough to stay in the cache.
  constexpr std::size_t batch = 256;
  Decoder decoder = state_->decoder;
  std::vector<std::string> tokens;
  std::string text;
  for (const std::int32_t id : ids) {
    state_->add_spelling(id, skip_special_tokens, tokens);
    if (tokens.size() == batch) text += decoder(tokens, /*last=*/false);
  }
  text += decoder(tokens, /*last=*/true);
  return text;
}

bool Tokenizer::has_chat_template() const { return state_->chat_templates.has_default(); }

std::string Tokenizer::apply_chat_template(const std::vector<ChatMessage>& messages,
                                           std::string_view tools, bool add_generation_prompt,
                                           std::string_view variables) const {
  return state_->chat_templates.render(messages, tools, add_generation_prompt, variables).text;
}

std::vector<std::int32_t> Tokenizer::encode_chat(const std::vector<ChatMessage>& messages,
                                                 std::string_view tools, bool add_generation_prompt,
                                                 std::string_view variables) const {
  return state_->encode(
      state_->chat_templates.render(messages, tools, add_generation_prompt, variables));
}

std::optional<std::int32_t> Tokenizer::token_to_id(std::string_view token) const {
  const std::optional<std::int32_t> added = state_->added_vocabulary.find(token);
  return added ? added : state_->vocabulary.find(token);
}

std::optional<std::string> Tokenizer::id_to_token(std::int32_t id) const {
  for (const Vocabulary* tokens : {&state_->added_vocabulary, &state_->vocabulary}) {
    if (const std::string* token = tokens->token(id)) return *token;
  }
  return {};
}

std::int64_t Tokenizer::size() const {
  return std::max(state_->vocabulary.size(), state_->added_vocabulary.size());
}

std::optional<std::int64_t> Tokenizer::stated_max_length() const {
  return state_->stated_max_length;
}

struct Tokenizer::Stream::State {
  std::shared_ptr<const Tokenizer::State> tokenizer;
  bool skip_special_tokens;
  Decoder decoder = tokenizer->decoder;
  std::vector<std::string> tokens{};
};

Tokenizer::Stream::Stream(const Tokenizer& tokenizer, bool skip_special_tokens)
    : state_(std::make_unique<State>(State{tokenizer.state_, skip_special_tokens})) {}

Tokenizer::Stream::Stream(Stream&&) noexcept = default;
Tokenizer::Stream& Tokenizer::Stream::operator=(Stream&&) noexcept = default;
Tokenizer::Stream::~Stream() = default;

std::string Tokenizer::Stream::push(std::int32_t id) {
  state_->tokenizer->add_spelling(id, state_->skip_special_tokens, state_->tokens);
  return state_->decoder(state_->tokens, /*last=*/false);
}

std::string Tokenizer::Stream::finish() {
  return std::exchange(state_->decoder, state_->tokenizer->decoder)(state_->tokens, /*last=*/true);
}

}  // namespace tenslet::models
