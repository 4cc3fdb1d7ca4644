#include "text/added_tokens.hpp"

#include <algorithm>

#include "text/pattern.hpp"
#include "text/unicode.hpp"

namespace tenslet::models {
namespace {

bool is_word_character(char32_t code) {
  static const Pattern pattern = regex_pattern(R"([\w\u200C\u200D])");
  std::string text;
  utf8::append(text, code);
  bool found = false;
  pattern(text, [&](std::size_t, std::size_t) { found = true; });
  return found;
}

bool touches_word(std::string_view text, Span span) {
  return (span.start > 0 && is_word_character(utf8::previous(text, span.start))) ||
         (span.end < text.size() && is_word_character(utf8::next(text, span.end)));
}

/// Widens a token over the spaces that it swallows, which never lie before `done`.
Span with_spaces(std::string_view text, Span span, const AddedToken& token, std::size_t done) {
  if (token.strip_left) span.start = std::max(span.start, done);
  for (std::size_t at = span.start; token.strip_left && at > done; span.start = at) {
    if (!unicode::is_space(utf8::previous(text, at))) break;
  }
  if (token.strip_right) span.end = std::max(span.end, done);
  for (std::size_t at = span.end; token.strip_right && at < text.size(); span.end = at) {
    if (!unicode::is_space(utf8::next(text, at))) break;
  }
  return span;
}

}  // namespace

void AddedTokenFinder::add(std::string_view content, const AddedToken& token) {
  if (content.empty()) return;
  trie_.insert(content, static_cast<std::int32_t>(tokens_.size()));
  tokens_.push_back(token);
  first_bytes_[static_cast<unsigned char>(content[0])] = true;
}

void AddedTokenFinder::split(const TextView& text, const StaysText& stays_text,
                             const Visitor& visit) const {
  std::size_t done = 0;
  for (std::size_t at = 0; !tokens_.empty() && at < text.size();) {
    const bool may_start = first_bytes_[static_cast<unsigned char>(text.bytes[at])];
    const Trie::Match match =
        may_start ? trie_.longest_prefix(text.bytes.substr(at)) : Trie::Match();
    Span span{at, at + match.length};
    at = std::max(span.end, at + 1);
    if (match.length == 0) continue;

    const AddedToken& token = tokens_[match.value];
    if (token.special && stays_text && stays_text(text.slice(span.start, span.end).origin()))
      continue;
    if (token.single_word && touches_word(text.bytes, span)) continue;
    span = with_spaces(text.bytes, span, token, done);
    if (span.start >= span.end) continue;
    if (done < span.start) visit(text.slice(done, span.start), nullptr);
    visit(text.slice(span.start, span.end), &token);
    done = span.end;
  }
  if (done < text.size()) visit(text.slice(done, text.size()), nullptr);
}

}  // namespace tenslet::models
