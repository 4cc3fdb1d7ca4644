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
  Encoder(const Pipeline& pipeline, std::string_view text, std::int32_t sequence, bool offsets,
          AddedTokenFinder::StaysText stays_text)
      : pipeline_(pipeline),
        text_(text),
        sequence_(sequence),
        offsets_(offsets),
        stays_text_(std::move(stays_text)) {}

  Tokens run(bool needs_origins) && {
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
      pipeline_.normalized_tokens.split(pipeline_.normalizer(piece, storage), stays_text_,
                                        std::ref(on_normalized));
    };
    pipeline_.raw_tokens.split({text_, origins.empty() ? nullptr : origins.data()}, stays_text_,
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
    if (stays_text_) spell_out_special_tokens(word);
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

  /// A model may make a special token of plain text, since its vocabulary can hold that token too.
  /// One that is to stay text is cut again, a character at a time.
  void spell_out_special_tokens(const TextView& word) {
    for (const Subword& subword : std::exchange(subwords_, {})) {
      const bool* special = pipeline_.is_special.find(subword.id);
      const TextView piece = word.slice(std::min(subword.span.start, word.size()),
                                        std::min(subword.span.end, word.size()));
      if (special == nullptr || !*special || piece.size() == 0 ||
          piece.bytes != *pipeline_.vocabulary.token(subword.id) || !stays_text_(piece.origin())) {
        subwords_.push_back(subword);
        continue;
      }
      for (Span character{0, subword.span.start};
           character.end < subword.span.start + piece.size();) {
        character.start = character.end;
        utf8::next(word.bytes, character.end);
        std::size_t at = subwords_.size();
        pipeline_.model(word.slice(character.start, character.end).bytes, subwords_);
        for (; at < subwords_.size(); ++at) subwords_[at].span = character;
      }
    }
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
  AddedTokenFinder::StaysText stays_text_;
  Tokens tokens_;
  std::int64_t word_ = 0;
  std::vector<Subword> subwords_;
};

}  // namespace

Tokens Pipeline::encode(std::string_view text, std::int32_t sequence,
                        const EncodeOptions& options) const {
  utf8::require_valid(text);
  AddedTokenFinder::StaysText stays_text;
  if (options.split_special_tokens.value_or(split_special_tokens))
    stays_text = [](Span) { return true; };
  return Encoder(*this, text, sequence, options.offsets, std::move(stays_text))
      .run(/*needs_origins=*/false);
}

std::vector<std::int32_t> Pipeline::encode(const RenderedChat& chat) const {
  const auto has_input = [&](Span origin) {
    while (origin.start < origin.end && !chat.is_input[origin.start]) ++origin.start;
    return origin.start < origin.end;
  };
  return Encoder(*this, chat.text, 0, /*offsets=*/false, has_input).run(/*needs_origins=*/true).ids;
}

}  // namespace tenslet::models
