#include "text/post_processor.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "fail.hpp"
#include "text/stages.hpp"
#include "text/vocabulary.hpp"

namespace tenslet::models {
namespace {

/// The most that a template may put around a text.
constexpr std::size_t max_special_tokens = 64;

std::int32_t read_id_of_pair(const Json& pair) {
  const std::vector<Json> parts = pair.elements();
  if (parts.size() != 2) pair.reject("a token and its id");
  return read_token_id(parts[1]);
}

/// Empty unless it has each of the `texts` once.
std::vector<TemplatePart> read_template(const Json& list, const Json& special_tokens,
                                        std::size_t texts) {
  std::vector<TemplatePart> parts;
  std::array<std::size_t, 2> uses{};
  for (const Json& part : list.elements()) {
    const Json special = part["SpecialToken"];
    const Json type = (special.is_null() ? part["Sequence"] : special)["type_id"];
    const std::int32_t type_id = type.is_null() ? 0 : read_token_id(type);
    if (special.is_null()) {
      const std::int32_t sequence = part["Sequence"]["id"].string_or("A") == "A" ? 0 : 1;
      ++uses[sequence];
      parts.push_back({.sequence = sequence, .type_id = type_id});
    } else {
      const Json ids = special_tokens[special["id"].string()]["ids"];
      if (ids.is_null()) ids.reject("a list");
      for (const Json& id : ids.elements()) {
        parts.push_back({.id = read_token_id(id), .type_id = type_id});
      }
    }
    if (parts.size() > max_special_tokens + texts) {
      list.reject(fmt::format("at most {} tokens", max_special_tokens));
    }
  }
  if (uses[0] != 1 || uses[1] != texts - 1) parts.clear();
  return parts;
}

/// How many tokens of each text fit. The longer gives way first, and keeps the odd one.
std::array<std::int64_t, 2> share_room(std::array<std::int64_t, 2> lengths, std::int64_t room) {
  const std::size_t shorter = lengths[0] > lengths[1] ? 1 : 0;
  if (lengths[0] + lengths[1] <= room) return lengths;
  lengths[shorter] = std::min(lengths[shorter], room / 2);
  lengths[1 - shorter] = room - lengths[shorter];
  return lengths;
}

}  // namespace

void PostProcessor::set_bert(std::int32_t cls, std::int32_t sep) {
  pair = single = {{.id = cls}, {.sequence = 0}, {.id = sep}};
  pair.insert(pair.end(), {{.sequence = 1, .type_id = 1}, {.id = sep, .type_id = 1}});
}

void PostProcessor::set_roberta(std::int32_t cls, std::int32_t sep) {
  pair = single = {{.id = cls}, {.sequence = 0}, {.id = sep}};
  pair.insert(pair.end(), {{.id = sep}, {.sequence = 1}, {.id = sep}});
}

void PostProcessor::set_around_each(std::span<const std::int32_t> before,
                                    std::span<const std::int32_t> after) {
  pair.clear();
  for (const std::int32_t sequence : {0, 1}) {
    single = pair;
    for (const std::int32_t id : before) pair.push_back({.id = id, .type_id = sequence});
    pair.push_back({.sequence = sequence, .type_id = sequence});
    for (const std::int32_t id : after) pair.push_back({.id = id, .type_id = sequence});
  }
}

void PostProcessor::read(const Json& post_processor) {
  bool has_template = false;
  for (const Json& stage :
       read_stages(post_processor, "processors",
                   {"BertProcessing", "ByteLevel", "RobertaProcessing", "TemplateProcessing"})) {
    const std::string type = stage["type"].string();
    if (type == "ByteLevel" || type == "RobertaProcessing") {
      trim_offsets = stage["trim_offsets"].boolean_or(true);
      keep_first_space = stage["add_prefix_space"].boolean_or(true);
    }
    if (type == "ByteLevel") continue;
    if (std::exchange(has_template, true)) stage["type"].refuse(" after another template");
    if (type == "BertProcessing") {
      set_bert(read_id_of_pair(stage["cls"]), read_id_of_pair(stage["sep"]));
    } else if (type == "RobertaProcessing") {
      set_roberta(read_id_of_pair(stage["cls"]), read_id_of_pair(stage["sep"]));
    } else {
      single = read_template(stage["single"], stage["special_tokens"], 1);
      if (single.empty()) stage["single"].reject("a template with one Sequence");
      pair = read_template(stage["pair"], stage["special_tokens"], 2);
    }
  }
}

Tokens PostProcessor::operator()(std::span<const Tokens> texts,
                                 const EncodeOptions& options) const {
  const std::vector<TemplatePart>& parts = texts.size() == 1 ? single : pair;
  if (parts.empty()) fail<ArgumentError>("encode: this tokenizer has no template for a pair");
  const std::int64_t specials =
      options.add_special_tokens ? std::ssize(parts) - std::ssize(texts) : 0;
  const std::int64_t max_length = options.max_length.value_or(INT64_MAX);
  if (max_length < specials) {
    fail<ArgumentError>("encode: a limit of {} tokens leaves no room for the {} special ones",
                        max_length, specials);
  }
  const std::array<std::int64_t, 2> lengths{std::ssize(texts[0].ids),
                                            texts.size() == 1 ? 0 : std::ssize(texts[1].ids)};
  const std::array<std::int64_t, 2> kept = share_room(lengths, max_length - specials);

  Tokens tokens{.truncated = kept != lengths};
  tokens.ids.reserve(kept[0] + kept[1] + specials);
  tokens.type_ids.reserve(tokens.ids.capacity());
  for (const TemplatePart& part : parts) {
    if (part.sequence != TemplatePart::special) {
      const std::int64_t count = kept[part.sequence];
      const auto append = [&](auto& list, const auto& all) {
        const auto first = truncate_left ? all.end() - count : all.begin();
        list.insert(list.end(), first, first + count);
      };
      append(tokens.ids, texts[part.sequence].ids);
      if (options.offsets) append(tokens.offsets, texts[part.sequence].offsets);
    } else if (options.add_special_tokens) {
      tokens.ids.push_back(part.id);
      if (options.offsets) tokens.offsets.emplace_back();
    }
    tokens.type_ids.resize(tokens.ids.size(), part.type_id);
  }
  return tokens;
}

}  // namespace tenslet::models
