// Visitors are passed on by std::ref, which spares std::function an allocation for each word.
#include "text/pre_tokenizers.hpp"

#include <set>
#include <string>

#include "fail.hpp"
#include "text/pattern.hpp"
#include "text/stages.hpp"
#include "text/unicode.hpp"

namespace tenslet::models {
namespace {

/// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const Json& value) {
  value.allow_only({"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"});
  const std::string name = value.string_or("Isolated");
  if (name == "Removed") return Behavior::removed;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  return name == "Contiguous" ? Behavior::contiguous : Behavior::isolated;
}

/// Whether two stretches make one piece, given which of them are delimiters.
bool joins(Behavior behavior, bool left, bool right) {
  return (behavior == Behavior::merged_with_previous && !left && right) ||
         (behavior == Behavior::merged_with_next && left && !right) ||
         (behavior == Behavior::contiguous && left == right);
}

/// The delimiters are the matches, or with `invert` what lies between them.
PreTokenizerStage split(const Pattern& pattern, Behavior behavior, bool invert = false) {
  return [=](const TextView& text, const PieceVisitor& visit) {
    Span piece;
    bool after_delimiter = false;
    const auto end_piece = [&] {
      const bool removed = behavior == Behavior::removed && after_delimiter;
      if (piece.start < piece.end && !removed) visit(text.slice(piece.start, piece.end));
      piece.start = piece.end;
    };
    const auto advance = [&](std::size_t end, bool is_delimiter) {
      if (!joins(behavior, after_delimiter, is_delimiter)) end_piece();
      piece.end = end;
      after_delimiter = is_delimiter;
    };
    const auto on_match = [&](std::size_t start, std::size_t end) {
      if (start > piece.end) advance(start, invert);
      advance(end, !invert);
    };
    pattern(text.bytes, std::ref(on_match));
    if (piece.end < text.size()) advance(text.size(), invert);
    end_piece();
  };
}

PreTokenizerStage split_on(bool (*matches)(char32_t), Behavior behavior) {
  return split(character_pattern(matches), behavior);
}

void prefix_space(const TextView& text, const PieceVisitor& visit) {
  if (text.bytes.starts_with(' ')) return visit(text);
  Text spaced(text);
  spaced.append(U' ', text.origin(0));
  spaced.append(text);
  visit(spaced.view());
}

void spell_bytes(const TextView& text, const PieceVisitor& visit) {
  Text spelled(text);
  for (std::size_t at = 0; at < text.size(); ++at) {
    spelled.append(byte_to_character(text.bytes[at]), text.origin(at));
  }
  visit(spelled.view());
}

PreTokenizerStage read_splitter(const Json& stage) {
  const std::string type = stage["type"].string();
  if (type == "WhitespaceSplit") return split_on(unicode::is_space, Behavior::removed);
  if (type == "Punctuation") {
    return split_on(unicode::is_punctuation, read_behavior(stage["behavior"]));
  }
  if (type == "Digits") {
    const bool apart = stage["individual_digits"].boolean_or(false);
    return split_on(unicode::is_number, apart ? Behavior::isolated : Behavior::contiguous);
  }
  if (type == "CharDelimiterSplit") {
    return split(string_pattern(read_character(stage["delimiter"])), Behavior::removed);
  }
  if (type == "Whitespace") {
    const Pattern words = regex_pattern(R"([\w\u200C\u200D]+|[^\w\u200C\u200D\s]+)");
    return split(words, Behavior::removed, /*invert=*/true);
  }
  return split(read_pattern(stage["pattern"]), read_behavior(stage["behavior"]),
               stage["invert"].boolean_or(false));
}

}  // namespace

void PreTokenizer::add(const Json& pre_tokenizer, const Json& config) {
  const std::vector<Json> stages =
      read_stages(pre_tokenizer, "pretokenizers",
                  {"BertPreTokenizer", "ByteLevel", "CharDelimiterSplit", "Digits", "Metaspace",
                   "Punctuation", "Split", "Whitespace", "WhitespaceSplit"});
  // These lengthen a text, so repeating them could multiply it without bound.
  std::set<std::string> rewriters;
  for (const Json& stage : stages) {
    const std::string type = stage["type"].string();
    if ((type == "ByteLevel" || type == "Metaspace") && !rewriters.insert(type).second) {
      stage["type"].refuse(" twice");
    }
    if (type == "ByteLevel") {
      bool spaced = stage["add_prefix_space"].boolean_or(false);
      if (stages.size() == 1) spaced = config["add_prefix_space"].boolean_or(spaced);
      add_byte_level(spaced, stage["use_regex"].boolean_or(true));
    } else if (type == "Metaspace") {
      add_metaspace(stage);
    } else if (type == "BertPreTokenizer") {
      add_bert();
    } else {
      stages_.push_back(read_splitter(stage));
    }
  }
}

void PreTokenizer::add_bert() {
  stages_.push_back(split_on(unicode::is_space, Behavior::removed));
  stages_.push_back(split_on(unicode::is_punctuation, Behavior::isolated));
}

void PreTokenizer::add_byte_level(bool add_prefix_space, bool use_regex) {
  if (add_prefix_space) stages_.emplace_back(prefix_space);
  if (use_regex) stages_.push_back(split(regex_pattern(gpt2_pattern), Behavior::isolated));
  stages_.emplace_back(spell_bytes);
}

void PreTokenizer::add_metaspace(const Json& stage) {
  const std::string space = read_character(stage["replacement"]);
  const PrependScheme scheme = read_prepend_scheme(stage);
  needs_origins_ = scheme == PrependScheme::first;
  stages_.emplace_back([=](const TextView& text, const PieceVisitor& visit) {
    Text result(text);
    const bool wanted = scheme == PrependScheme::always ||
                        (scheme == PrependScheme::first && text.origin(0).start == 0);
    if (wanted && !text.bytes.starts_with(' ') && !text.bytes.starts_with(space)) {
      result.append(space, text.origin(0));
    }
    text.for_each_character([&](char32_t code, Span origin) {
      if (code == ' ') return result.append(space, origin);
      result.append(code, origin);
    });
    visit(result.view());
  });
  if (stage["split"].boolean_or(true)) {
    stages_.push_back(split(string_pattern(space), Behavior::merged_with_next));
  }
}

void PreTokenizer::run(std::size_t stage, const TextView& text, const PieceVisitor& visit) const {
  if (stage == stages_.size()) return visit(text);
  const auto next = [&](const TextView& piece) { run(stage + 1, piece, visit); };
  stages_[stage](text, std::ref(next));
}

}  // namespace tenslet::models
