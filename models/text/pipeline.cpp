#include "text/pipeline.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "text/stages.hpp"
#include "text/unicode.hpp"

namespace tenslet::models {
namespace {

/// For each byte of a text, the bytes of its character.
std::vector<Span> character_spans(std::string_view text) {
  std::vector<Span> spans;
  spans.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at;
    utf8::next(text, at);
    spans.resize(at, {start, at});
  }
  return spans;
}

bool is_blank(char32_t code) { return code == byte_to_character(' ') || unicode::is_space(code); }

/// Runs one text through the stages.
class Encoder {
 public:
  Encoder(const Pipeline& pipeline, std::string_view text, std::int32_t sequence, bool offsets)
      : pipeline_(pipeline), text_(text), sequence_(sequence), offsets_(offsets) {}

  Tokens run(const AddedTokenFinder::StaysText& stays_text, bool needs_origins) && {
    std::vector<Span> origins;
    if (needs_origins || offsets_ || pipeline_.pre_tokenizer.needs_origins()) {
      origins = character_spans(text_);
    }
    const auto on_normalized = [&](const TextView& piece, const AddedToken* token) {
      if (token != nullptr) return add_token(piece, *token);
      pipeline_.pre_tokenizer(piece, [&](const TextView& word) { add_word(word); });
    };
    const auto on_raw = [&](const TextView& piece, const AddedToken* token) {
      if (token != nullptr) return add_token(piece, *token);
      Text storage(piece);
      pipeline_.normalized_tokens.split(pipeline_.normalizer(piece, storage), stays_text,
                                        std::ref(on_normalized));
    };
    pipeline_.raw_tokens.split({text_, origins.empty() ? nullptr : origins.data()}, stays_text,
                               std::ref(on_raw));
    return std::move(tokens_);
  }

 private:
  void add_token(const TextView& piece, const AddedToken& token) {
    tokens_.ids.push_back(token.id);
    if (offsets_) add_offsets(piece.origin(), piece.bytes);
    ++word_;
  }

  void add_word(const TextView& word) {
    subwords_.clear();
    pipeline_.model(word.bytes, subwords_);
    for (const auto& [id, span] : subwords_) {
      tokens_.ids.push_back(id);
      if (!offsets_) continue;
      // The bytes of a prefix or suffix that fell back to bytes reach past the word.
      const std::size_t end = std::min(span.end, word.size());
      add_offsets(word.slice(std::min(span.start, end - 1), end).origin(),
                  *pipeline_.vocabulary.token(id));
    }
    ++word_;
  }

  void add_offsets(Span span, std::string_view token) {
    span.end = std::max(span.start, span.end);
    if (pipeline_.post_processor.trim_offsets) span = trimmed(span, token);
    tokens_.offsets.push_back({static_cast<std::int64_t>(span.start),
                               static_cast<std::int64_t>(span.end), word_, sequence_});
  }

  /// Leaves out a character of the text for each space at an end of its token.
  Span trimmed(Span span, std::string_view token) const {
    std::size_t leading = 0;
    for (std::size_t at = 0; at < token.size() && is_blank(utf8::next(token, at));) ++leading;
    const bool is_first = tokens_.offsets.empty() || span.start == 0;
    if (is_first && leading == 1 && pipeline_.post_processor.keep_first_space) leading = 0;
    for (; leading > 0 && span.start < span.end; --leading) utf8::next(text_, span.start);
    for (std::size_t at = token.size();
         at > 0 && span.start < span.end && is_blank(utf8::previous(token, at));) {
      utf8::previous(text_, span.end);
    }
    return span;
  }

  const Pipeline& pipeline_;
  std::string_view text_;
  std::int32_t sequence_;
  bool offsets_;
  Tokens tokens_;
  std::int64_t word_ = 0;
  std::vector<Subword> subwords_;
};

}  // namespace

Tokens Pipeline::encode(std::string_view text, std::int32_t sequence,
                        const EncodeOptions& options) const {
  utf8::require_valid(text);
  const bool as_text = options.split_special_tokens.value_or(split_special_tokens);
  return Encoder(*this, text, sequence, options.offsets)
      .run([&](Span) { return as_text; }, /*needs_origins=*/false);
}

}  // namespace tenslet::models
