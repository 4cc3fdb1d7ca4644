// From the labels of a text's tokens to its entities.
#include <algorithm>
#include <array>
#include <cmath>

#include <tenslet/models/text_classifier.hpp>

#include "fail.hpp"
#include "tasks/text_runner.hpp"
#include "text/unicode.hpp"
#include "text/utf8.hpp"

namespace tenslet::models {
namespace {

/// Neighbouring windows share this part of their tokens.
constexpr std::int64_t overlap_divisor = 4;

bool is_added(const Offsets& token) { return token.sequence < 0; }

/// Windows of at most `max_length` tokens, each with the special ones around it. A token that lies
/// in two keeps its offsets only in the one that shows more of its context.
TokenSequences windows_of(const Tokens& whole, std::int64_t max_length) {
  const std::int64_t size = std::ssize(whole.ids);
  const std::int64_t first =
      std::ranges::find_if_not(whole.offsets, is_added) - whole.offsets.begin();
  const std::int64_t specials = std::ranges::count_if(whole.offsets, is_added);
  const std::int64_t end = first + size - specials;
  const std::int64_t room = max_length - specials;
  if (room < 1) fail<ArgumentError>("a limit of {} tokens leaves no room for a text", max_length);
  const std::int64_t margin = room / overlap_divisor / 2;

  TokenSequences windows;
  for (std::int64_t owned = first; owned < end;) {
    const std::int64_t from = std::max(first, std::min(owned - margin, end - room));
    const std::int64_t to = std::min(from + room, end);
    const std::int64_t owned_end = to == end ? end : to - margin;
    Tokens& window = windows.emplace_back().tokens;
    for (const auto& [start, stop] :
         {std::array<std::int64_t, 2>{0, first}, {from, to}, {end, size}}) {
      for (std::int64_t at = start; at < stop; ++at) {
        window.ids.push_back(whole.ids[at]);
        window.type_ids.push_back(whole.type_ids[at]);
        window.offsets.push_back(at >= owned && at < owned_end ? whole.offsets[at] : Offsets());
      }
    }
    owned = owned_end;
  }
  return windows;
}

/// Punctuation, and the scripts that put no spaces between words.
bool stands_alone(char32_t code) {
  constexpr std::array<std::array<char32_t, 2>, 4> scripts{{
      {0x0E00, 0x0EFF},  // Thai and Lao
      {0x1000, 0x109F},  // Myanmar
      {0x1780, 0x17FF},  // Khmer
      {0x3040, 0x30FF},  // Hiragana and Katakana
  }};
  const auto holds = [&](const auto& range) { return code >= range[0] && code <= range[1]; };
  return unicode::is_punctuation(code) || unicode::is_ideograph(code) ||
         std::ranges::any_of(scripts, holds);
}

/// A tokenizer that splits only at spaces would make one word of "Paris," or of a Chinese sentence.
bool continues_word(std::string_view text, const Offsets& before, const Offsets& token) {
  if (token.word != before.word) return false;
  if (token.start < before.end || token.start == 0 || token.start == std::ssize(text)) return true;
  std::size_t left = token.start;
  std::size_t right = token.start;
  return !stands_alone(utf8::previous(text, left)) && !stands_alone(utf8::next(text, right));
}

struct Word {
  std::string_view label;
  float score;
  std::int64_t start;
  std::int64_t end;
};

std::vector<Word> words_of(std::string_view text, const TokenSequences& windows,
                           const std::vector<std::string>& labels) {
  std::vector<Word> words;
  const Offsets* before = nullptr;
  for (const TokenSequence& window : windows) {
    for (std::size_t at = 0; at < window.tokens.offsets.size(); ++at) {
      const Offsets& token = window.tokens.offsets[at];
      if (is_added(token)) continue;
      if (before != nullptr && continues_word(text, *before, token)) {
        words.back().end = std::max(words.back().end, token.end);
      } else {
        const auto logits = window.values.subspan(at * labels.size(), labels.size());
        const auto best = std::ranges::max_element(logits);
        float total = 0;
        for (const float logit : logits) total += std::exp(logit - *best);
        words.push_back({labels[best - logits.begin()], 1 / total, token.start, token.end});
      }
      before = &token;
    }
  }
  return words;
}

/// A token may stand for the space before its word too.
void trim_spaces(std::string_view text, Entity& entity) {
  for (std::size_t at = entity.start;
       entity.start < entity.end && unicode::is_space(utf8::next(text, at));) {
    entity.start = static_cast<std::int64_t>(at);
  }
  for (std::size_t at = entity.end;
       entity.start < entity.end && unicode::is_space(utf8::previous(text, at));) {
    entity.end = static_cast<std::int64_t>(at);
  }
}

/// A label without a prefix counts as an inside one.
Entities entities_of(std::string_view text, const std::vector<Word>& words) {
  const auto has_prefix = [](std::string_view label, std::string_view letters) {
    return label.size() > 2 && label[1] == '-' && letters.find(label[0]) != std::string_view::npos;
  };
  Entities entities;
  // The words of the last entity, if it may go on.
  float count = 0;
  for (const Word& word : words) {
    if (word.label == "O") {
      count = 0;
      continue;
    }
    const std::string_view label = word.label.substr(has_prefix(word.label, "BIELSU") ? 2 : 0);
    if (count == 0 || has_prefix(word.label, "BSU") || label != entities.back().label) {
      entities.push_back({.label = std::string(label), .start = word.start});
      count = 0;
    }
    Entity& entity = entities.back();
    entity.score += (word.score - entity.score) / ++count;
    entity.end = word.end;
    if (has_prefix(word.label, "ELSU")) count = 0;
  }
  for (Entity& entity : entities) trim_spaces(text, entity);
  std::erase_if(entities, [](const Entity& entity) { return entity.start >= entity.end; });
  return entities;
}

}  // namespace

void Tagger::tag(TextJob<Entities>& job) const {
  runner().run(
      "tag", job,
      [&](std::string_view text) {
        return windows_of(tokenizer().tokenize(text, {.offsets = true}), max_length());
      },
      [&](std::string_view text, const TokenSequences& windows) {
        return entities_of(text, words_of(text, windows, labels()));
      });
}

std::vector<Entities> Tagger::tag(const std::vector<std::string>& texts) const {
  std::vector<Entities> results(texts.size());
  auto job = list_job<Entities>("tag: the text", texts, [&](std::size_t at, auto result) {
    results[at] = std::move(result.value);
  });
  tag(job);
  return results;
}

Entities in_characters(std::string_view text, Entities entities) {
  std::int64_t bytes = 0;
  std::int64_t characters = 0;
  for (Entity& entity : entities) {
    for (std::int64_t* offset : {&entity.start, &entity.end}) {
      if (*offset < 0 || *offset > std::ssize(text)) {
        fail<ArgumentError>("in_characters: {} is outside a text of {} bytes", *offset,
                            text.size());
      }
      for (; bytes < *offset; ++bytes) characters += utf8::is_continuation(text[bytes]) ? 0 : 1;
      while (bytes > *offset) characters -= utf8::is_continuation(text[--bytes]) ? 0 : 1;
      *offset = characters;
    }
  }
  return entities;
}

}  // namespace tenslet::models
