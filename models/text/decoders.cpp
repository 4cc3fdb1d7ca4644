#include "text/decoders.hpp"

#include <charconv>
#include <optional>
#include <string_view>
#include <utility>

#include "text/stages.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

using Strings = std::vector<std::string>;

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::size_t at = text.find(from);
  if (at == text.npos || from.empty()) return;
  std::string result;
  std::size_t done = 0;
  for (; at != text.npos; at = text.find(from, done)) {
    result.append(text, done, at - done).append(to);
    done = at + from.size();
  }
  text = result.append(text, done);
}

/// A stage that calls `change(token, is_first)` and holds nothing back.
template <class Change>
DecoderStage each_token(const Change& change) {
  return [change, first = true](Strings& tokens, bool) mutable {
    for (std::string& token : tokens) change(token, std::exchange(first, false));
  };
}

/// Takes all from `bytes` but a character that more bytes may yet complete. Each bad sequence
/// becomes U+FFFD, or each of its bytes does.
std::string take_characters(std::string& bytes, bool last, bool mark_each_byte) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const std::size_t valid = utf8::valid_length(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const auto [length, needed] = utf8::first_sequence(rest);
    if (!last && needed > 0 && length == rest.size()) break;
    text += utf8::replacement;
    rest.remove_prefix(mark_each_byte ? 1 : length);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

/// A token with a character that stands for no byte stands for its own text.
void append_spelled_bytes(std::string_view token, std::string& bytes) {
  const std::size_t start = bytes.size();
  for (std::size_t at = 0; at < token.size();) {
    const int byte = character_to_byte(utf8::next(token, at));
    if (byte < 0) {
      bytes.erase(start).append(token);
      return;
    }
    bytes.push_back(static_cast<char>(byte));
  }
}

/// The byte that a token such as "<0x0A>" stands for.
std::optional<char> byte_of(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return {};
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return {};
  return static_cast<char>(byte);
}

DecoderStage byte_fallback() {
  return [held = std::string()](Strings& tokens, bool last) mutable {
    Strings result;
    const auto release = [&](bool all) {
      std::string text = take_characters(held, all, /*mark_each_byte=*/true);
      if (!text.empty()) result.push_back(std::move(text));
    };
    for (std::string& token : tokens) {
      const std::optional<char> byte = byte_of(token);
      if (byte) held.push_back(*byte);
      release(!byte);
      if (!byte) result.push_back(std::move(token));
    }
    release(last);
    tokens = std::move(result);
  };
}

/// The mark of a word's end becomes a space, except in the last token.
DecoderStage end_of_word(const std::string& suffix) {
  return [suffix, held = Strings()](Strings& tokens, bool last) mutable {
    tokens.insert(tokens.begin(), held.begin(), held.end());
    if (tokens.empty()) return;
    held = {std::move(tokens.back())};
    tokens.pop_back();
    for (std::string& token : tokens) replace_all(token, suffix, " ");
    if (last) replace_all(tokens.emplace_back(held[0]), suffix, "");
  };
}

DecoderStage metaspace(const Json& stage) {
  const std::string space = read_character(stage["replacement"]);
  const bool prepended = read_prepend_scheme(stage) != PrependScheme::never;
  return each_token([=](std::string& token, bool first) {
    replace_all(token, space, first && prepended ? "" : " ");
  });
}

/// Once tokens are `fused`, they are parts of one token that arrive in turn.
DecoderStage strip(const Json& stage, bool fused) {
  const std::string content = read_character(stage["content"]);
  const std::int64_t start = stage["start"].integer(0);
  stage["stop"].allow_only_unset();
  return [=, allowed = start](Strings& tokens, bool) mutable {
    for (std::string& token : tokens) {
      if (!fused) allowed = start;
      std::string_view rest = token;
      for (; allowed > 0 && rest.starts_with(content); --allowed)
        rest.remove_prefix(content.size());
      if (!rest.empty()) allowed = 0;
      token.erase(0, token.size() - rest.size());
    }
  };
}

DecoderStage replace(const Json& stage, bool fused) {
  const Json pattern = stage["pattern"];
  pattern["Regex"].allow_only_unset();
  // A longer string could span two of a fused token's parts.
  const std::string from = fused ? read_character(pattern["String"]) : pattern["String"].string();
  const std::string to = stage["content"].string();
  // A row of such stages could multiply a token without bound.
  if (to.size() > from.size()) stage["content"].refuse(": it is longer than what it replaces");
  return each_token([=](std::string& token, bool) { replace_all(token, from, to); });
}

}  // namespace

std::string spelled_bytes(std::string_view token) {
  if (const std::optional<char> byte = byte_of(token)) return std::string(1, *byte);
  std::string bytes;
  append_spelled_bytes(token, bytes);
  return bytes;
}

void Decoder::add(const Json& decoder) {
  if (decoder.is_null()) {
    return stages_.push_back(each_token([](std::string& token, bool first) {
      if (!first) token.insert(token.begin(), ' ');
    }));
  }
  bool fused = false;
  for (const Json& stage : read_stages(decoder, "decoders",
                                       {"BPEDecoder", "ByteFallback", "ByteLevel", "Fuse",
                                        "Metaspace", "Replace", "Strip", "WordPiece"})) {
    const std::string type = stage["type"].string();
    if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip") {
      stages_.push_back(strip(stage, fused));
    } else if (type == "Replace") {
      stages_.push_back(replace(stage, fused));
    } else if (fused) {
      stage["type"].refuse(" after Fuse or ByteLevel");
    } else if (type == "ByteLevel") {
      add_byte_level();
      fused = true;
    } else if (type == "ByteFallback") {
      stages_.push_back(byte_fallback());
    } else if (type == "Metaspace") {
      stages_.push_back(metaspace(stage));
    } else if (type == "BPEDecoder") {
      stages_.push_back(end_of_word(stage["suffix"].string_or("</w>")));
    } else {
      add_wordpiece(stage["prefix"].string_or("##"), stage["cleanup"].boolean_or(true));
    }
  }
}

void Decoder::add_byte_level() {
  is_byte_level_ = true;
  stages_.emplace_back([held = std::string()](Strings& tokens, bool last) mutable {
    for (const std::string& token : tokens) append_spelled_bytes(token, held);
    tokens.resize(1);
    tokens[0] = take_characters(held, last, /*mark_each_byte=*/false);
  });
}

void Decoder::add_wordpiece(const std::string& prefix, bool cleanup) {
  static constexpr std::pair<std::string_view, std::string_view> cleanups[] = {
      {" .", "."},   {" ?", "?"},     {" !", "!"},    {" ,", ","},
      {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},  {" do not", " don't"},
      {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"}};
  stages_.push_back(each_token([=](std::string& token, bool first) {
    if (!first) token = token.starts_with(prefix) ? token.substr(prefix.size()) : ' ' + token;
    if (!cleanup) return;
    for (const auto& [from, to] : cleanups) replace_all(token, from, to);
  }));
}

std::string Decoder::operator()(Strings& tokens, bool last) {
  for (DecoderStage& stage : stages_) stage(tokens, last);
  std::string text;
  for (const std::string& token : tokens) text += token;
  tokens.clear();
  return text;
}

}  // namespace tenslet::models
