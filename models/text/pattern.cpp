#include "text/pattern.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <memory>
#include <new>
#include <utility>

#include "fail.hpp"
#include "text/unicode.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

constexpr std::size_t max_expression_bytes = 100'000;
/// The most memory for backtracking, in each thread.
constexpr std::uint32_t max_stack_bytes = 16 << 20;

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

/// Rewrites what PCRE2 spells otherwise than Oniguruma, and refuses what it would misread.
std::string translate(std::string_view expression, const Json& source) {
  const auto refuse = [&](std::string_view construct) {
    source.refuse(fmt::format(": it uses {}", construct));
  };
  std::string result;
  int class_depth = 0;
  for (std::size_t at = 0; at < expression.size();) {
    const std::string_view rest = expression.substr(at);
    std::string_view token = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    if (rest.starts_with("\\p{") || rest.starts_with("\\P{") || rest.starts_with("\\x{")) {
      token = rest.substr(0, std::min(rest.find('}'), rest.size()) + 1);
    }
    at += token.size();

    if (token == "\\w") {
      // Outside a class, Oniguruma counts six more of Latin-1.
      result += class_depth > 0 ? std::string(word_characters)
                                : fmt::format("[{}²³¹¼½¾]", word_characters);
    } else if (token == "\\W" && class_depth == 0) {
      result += fmt::format("[^{}²³¹¼½¾]", word_characters);
    } else if (token == "\\u") {
      result += fmt::format("\\x{{{}}}", rest.substr(2, 4));
      at += 4;
    } else if (token == "\\v") {
      result += "\\x0B";
    } else if (token.size() == 2 && std::isalpha(static_cast<unsigned char>(token[1])) != 0) {
      if (std::string_view("sSdDrntfaeAzZx").find(token[1]) == token.npos) refuse(token);
      result += token;
    } else if (token == "[") {
      // A class within a class adds its members.
      if (class_depth > 0 && (rest.starts_with("[^") || rest.starts_with("[:"))) {
        refuse(rest.substr(0, 2));
      }
      if (class_depth++ == 0) result += token;
    } else if (token == "]" && class_depth > 0) {
      if (--class_depth == 0) result += token;
    } else {
      if (class_depth > 0 && rest.starts_with("&&")) refuse("&&");
      for (const std::string_view construct : {"(*", "(?m", "(?x", "(?i)", "{,", "}+"}) {
        // Oniguruma puts all that follows (?i) in a group, which matters unless that is everything.
        const bool harmless = class_depth > 0 || (construct == "(?i)" && result.empty());
        if (rest.starts_with(construct) && !harmless) refuse(construct);
      }
      result += token;
    }
  }
  return result;
}

/// What a match writes to. Its result is read at once, so one serves all of a thread's patterns.
class MatchState {
 public:
  MatchState() {
    if (!data_ || !context_) throw std::bad_alloc();
    pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
    pcre2_set_heap_limit(context_.get(), max_stack_bytes >> 10);
  }

  /// Returns PCRE2's code, which is negative unless there is a match.
  int match(const pcre2_code& code, std::string_view text, std::size_t from) {
    return pcre2_match(&code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), from,
                       PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
  }

  std::pair<std::size_t, std::size_t> bounds() const {
    const PCRE2_SIZE* offsets = pcre2_get_ovector_pointer(data_.get());
    return {offsets[0], offsets[1]};
  }

 private:
  template <class Object>
  using Owner = std::unique_ptr<Object, void (*)(Object*)>;

  Owner<pcre2_match_data> data_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owner<pcre2_match_context> context_{pcre2_match_context_create(nullptr),
                                      pcre2_match_context_free};
  Owner<pcre2_jit_stack> stack_{pcre2_jit_stack_create(32 << 10, max_stack_bytes, nullptr),
                                pcre2_jit_stack_free};
};

/// The text with each character's substitute, or nothing if that is the same text.
std::string with_substitutes(std::string_view text) {
  std::string changed;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at;
    const char32_t code = utf8::next(text, at);
    if (code < 0x80 || unicode::substitute(code) == code) continue;
    if (changed.empty()) changed = text;
    std::string bytes;
    utf8::append(bytes, unicode::substitute(code));
    changed.replace(start, bytes.size(), bytes);
  }
  return changed;
}

class Regex {
 public:
  Regex(std::string_view expression, const Json& source) : shown_(expression.substr(0, 200)) {
    if (expression.size() > max_expression_bytes) {
      source.reject(fmt::format("at most {} bytes long", max_expression_bytes));
    }
    const std::string translated = "(*LF)" + translate(expression, source);
    int error = 0;
    PCRE2_SIZE error_offset = 0;
    code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(translated.data()), translated.size(),
                              PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C,
                              &error, &error_offset, nullptr),
                pcre2_code_free);
    if (!code_) source.refuse(": " + describe(error));
    // Where the system forbids generated code, this fails and PCRE2 interprets the pattern.
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
  }

  void operator()(std::string_view text, const MatchVisitor& visit) const {
    thread_local MatchState state;
    const std::string changed = with_substitutes(text);
    if (!changed.empty()) text = changed;
    std::size_t last_end = std::string_view::npos;
    for (std::size_t from = 0; !text.empty();) {
      const int result = state.match(*code_, text, from);
      if (result == PCRE2_ERROR_NOMATCH) return;
      if (result < 0) {
        fail<FileError>("the tokenizer's pattern '{}' cannot be run on this text: {}", shown_,
                        describe(result));
      }
      const auto [start, end] = state.bounds();
      // An empty match does not count where the last one ended.
      if (end != last_end) visit(start, end);
      from = last_end = end;
      if (start < end) continue;
      if (end == text.size()) return;
      utf8::next(text, from);
    }
  }

 private:
  std::string shown_;
  std::shared_ptr<pcre2_code> code_;
};

}  // namespace

Pattern string_pattern(std::string text) {
  return [sought = std::move(text)](std::string_view whole, const MatchVisitor& visit) {
    if (sought.empty()) return;
    for (std::size_t at = 0; (at = whole.find(sought, at)) != whole.npos; at += sought.size()) {
      visit(at, at + sought.size());
    }
  };
}

Pattern character_pattern(bool (*matches)(char32_t)) {
  return [matches](std::string_view text, const MatchVisitor& visit) {
    for (std::size_t at = 0; at < text.size();) {
      const std::size_t start = at;
      if (matches(utf8::next(text, at))) visit(start, at);
    }
  };
}

Pattern regex_pattern(std::string_view expression, const Json& source) {
  return Regex(expression, source);
}

Pattern read_pattern(const Json& pattern) {
  if (const Json regex = pattern["Regex"]; !regex.is_null()) {
    return regex_pattern(regex.string(), regex);
  }
  if (pattern["String"].string().empty()) pattern["String"].refuse();
  return string_pattern(pattern["String"].string());
}

}  // namespace tenslet::models
