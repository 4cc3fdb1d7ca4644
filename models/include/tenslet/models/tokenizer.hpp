#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/models/checkpoint.hpp>

namespace tenslet::models {

struct TokenizerOptions {
  /// Lower-cases even if the checkpoint's tokenizer does not.
  bool force_lowercase = false;
};

struct EncodeOptions {
  /// Whether to add the tokens that the model expects around a text, such as [CLS] and [SEP].
  bool add_special_tokens = true;
  /// Whether a special token that the text spells, such as "<|endoftext|>", stays plain text.
  /// Unset, it is as tokenizer_config.json says, and otherwise false.
  std::optional<bool> split_special_tokens{};
  /// The most ids to give, special ones included. Of a pair, the longer text is cut first.
  std::optional<std::int64_t> max_length{};
  /// Whether `tokenize` fills in `Tokens::offsets`, which takes longer.
  bool offsets = false;
};

/// The bytes of its text that a token stands for. Both are zero for a token that was added.
struct Offsets {
  std::int64_t start = 0;
  std::int64_t end = 0;
  /// The number of its word in that text, or -1 for a token that was added.
  std::int64_t word = -1;
  /// 0 for the text, 1 for its pair, or -1 for a token that was added.
  std::int32_t sequence = -1;

  bool operator==(const Offsets&) const = default;
};

struct Tokens {
  std::vector<std::int32_t> ids{};
  /// For each id, the segment that BERT's embedding takes: usually 0, and 1 in a pair's second.
  std::vector<std::int32_t> type_ids{};
  /// For each id, if they were asked for.
  std::vector<Offsets> offsets{};
  /// Whether some were cut off to meet the limit.
  bool truncated = false;
};

struct ChatMessage {
  /// Such as "system", "user", "assistant" or "tool".
  std::string role;
  std::optional<std::string> content{};
  /// Empty, or a JSON object with the message's other members, such as "tool_calls", or a "content"
  /// that is a list of parts.
  std::string fields{};
};

/// A Hugging Face tokenizer: added tokens, normalizers, pre-tokenizers, a BPE, WordPiece or Unigram
/// model, a template and decoders. It gives the ids of the `tokenizers` library. Copies share their
/// tables, and many threads may use one.
class TENSLET_API Tokenizer {
 public:
  /// Reads tokenizer.json, or else vocab.txt, or vocab.json and merges.txt, with the settings in
  /// tokenizer_config.json. Throws FileError, or an UnsupportedError that names a component or
  /// setting which is not implemented.
  static Tokenizer load(const Checkpoint& checkpoint, const TokenizerOptions& options = {});

  /// The ids of a text, or of a pair of texts. Throws ArgumentError if either is not UTF-8, or if
  /// the special tokens alone are past `max_length`.
  std::vector<std::int32_t> encode(std::string_view text, const EncodeOptions& options = {}) const;
  std::vector<std::int32_t> encode(std::string_view text, std::string_view pair,
                                   const EncodeOptions& options = {}) const;

  /// As `encode`, with what else is known about each token.
  Tokens tokenize(std::string_view text, const EncodeOptions& options = {}) const;
  Tokens tokenize(std::string_view text, std::string_view pair,
                  const EncodeOptions& options = {}) const;

  /// The text. An id that has no token gives none. Bytes that form no character become U+FFFD.
  std::string decode(std::span<const std::int32_t> ids, bool skip_special_tokens = true) const;

  /// Decodes a token at a time, holding back the bytes of a character until it is whole. Its
  /// results, joined, are what `decode` gives. One thread at a time may use it.
  class TENSLET_API Stream {
   public:
    explicit Stream(const Tokenizer& tokenizer, bool skip_special_tokens = true);
    Stream(Stream&&) noexcept;
    Stream& operator=(Stream&&) noexcept;
    ~Stream();

    std::string push(std::int32_t id);
    /// What is still held back, when no more tokens will come. A new text may then follow.
    std::string finish();

   private:
    struct State;

    std::unique_ptr<State> state_;
  };

  bool has_chat_template() const;

  /// The text of a chat, as the checkpoint's Jinja template writes it. `tools` is empty or a JSON
  /// list of schemas. `variables` is empty or a JSON object of the template's own settings, such as
  /// {"enable_thinking": false}. Throws ArgumentError if there is no template, if it rejects the
  /// chat, or if it passes a limit. Throws FileError or UnsupportedError if it cannot be read.
  std::string apply_chat_template(const std::vector<ChatMessage>& messages,
                                  std::string_view tools = {}, bool add_generation_prompt = true,
                                  std::string_view variables = {}) const;

  /// The ids of that text. The only special tokens are those that the template writes: none is
  /// added, and one that a message or a tool spells stays plain text.
  std::vector<std::int32_t> encode_chat(const std::vector<ChatMessage>& messages,
                                        std::string_view tools = {},
                                        bool add_generation_prompt = true,
                                        std::string_view variables = {}) const;

  /// The id of a token as the vocabulary spells it, and the reverse.
  std::optional<std::int32_t> token_to_id(std::string_view token) const;
  std::optional<std::string> id_to_token(std::int32_t id) const;

  /// One more than the largest id.
  std::int64_t size() const;
  /// The checkpoint's model_max_length, if it states one. `encode` does not apply it.
  std::optional<std::int64_t> stated_max_length() const;

 private:
  struct State;

  explicit Tokenizer(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace tenslet::models
