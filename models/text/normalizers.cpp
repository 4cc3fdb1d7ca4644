#include "text/normalizers.hpp"

#include <string>
#include <utility>

#include "fail.hpp"
#include "text/pattern.hpp"
#include "text/stages.hpp"
#include "text/unicode.hpp"

namespace tenslet::models {
namespace {

/// Normalizing may make a text this many times as long, and a little more. NFKD's most is 11.
constexpr std::size_t max_growth = 16;
constexpr std::size_t growth_allowance = 1024;

void lowercase(const TextView& text, Text& result) {
  constexpr char32_t dotted_capital_i = 0x130;
  constexpr char32_t dot_above = 0x307;
  text.for_each_character([&](char32_t code, Span origin) {
    result.append(unicode::lowercase(code), origin);
    if (code == dotted_capital_i) result.append(dot_above, origin);
  });
}

/// Drops the characters of one class, and makes a plain space of each in another.
NormalizerStage filter(bool (*drops)(char32_t), bool (*is_space)(char32_t) = nullptr) {
  return [=](const TextView& text, Text& result) {
    text.for_each_character([&](char32_t code, Span origin) {
      if (!drops(code)) result.append(is_space != nullptr && is_space(code) ? U' ' : code, origin);
    });
  };
}

void space_ideographs(const TextView& text, Text& result) {
  text.for_each_character([&](char32_t code, Span origin) {
    const bool spaced = unicode::is_ideograph(code);
    if (spaced) result.append(U' ', origin);
    result.append(code, origin);
    if (spaced) result.append(U' ', origin);
  });
}

bool is_nmt_control(char32_t code) {
  const bool is_kept = code == 0 || code == '\t' || code == '\n' || code == '\f' || code == '\r';
  return (code < ' ' && !is_kept) || code == 0x7F || code == 0x8F || code == 0x9F;
}

bool is_nmt_space(char32_t code) {
  constexpr std::u32string_view spaces = U"\t\n\f\r\u1680\u2028\u2029\u2581\uFEFF\uFFFD";
  return (code >= 0x200B && code <= 0x200F) || spaces.find(code) != spaces.npos;
}

NormalizerStage strip(bool left, bool right) {
  return [=](const TextView& text, Text& result) {
    Span kept{0, text.size()};
    for (std::size_t at = 0; left && at < kept.end; kept.start = at) {
      if (!unicode::is_space(utf8::next(text.bytes, at))) break;
    }
    for (std::size_t at = kept.end; right && at > kept.start; kept.end = at) {
      if (!unicode::is_space(utf8::previous(text.bytes, at))) break;
    }
    result.append(text.slice(kept.start, kept.end));
  };
}

NormalizerStage prepend(const std::string& prefix) {
  return [=](const TextView& text, Text& result) {
    result.append(prefix, text.origin(0));
    result.append(text);
  };
}

NormalizerStage replace(const Pattern& pattern, const std::string& content) {
  return [=](const TextView& text, Text& result) {
    std::size_t done = 0;
    pattern(text.bytes, [&](std::size_t start, std::size_t end) {
      result.append(text.slice(done, start));
      result.append(content, end == 0 ? Span() : text.origin(end - 1));
      done = end;
    });
    result.append(text.slice(done, text.size()));
  };
}

NormalizerStage read_stage(const Json& stage) {
  const std::string type = stage["type"].string();
  if (type.starts_with("NF")) return unicode_form(type[2] == 'K', type.back() == 'C');
  if (type == "Lowercase") return lowercase;
  if (type == "StripAccents") return filter(unicode::is_mark);
  if (type == "Nmt") return filter(is_nmt_control, is_nmt_space);
  if (type == "Strip") return strip(stage["strip_left"].boolean(), stage["strip_right"].boolean());
  if (type == "Prepend") return prepend(read_affix(stage["prepend"]));
  if (type == "Replace")
    return replace(read_pattern(stage["pattern"]), read_affix(stage["content"]));
  return read_charsmap(stage["precompiled_charsmap"]);
}

}  // namespace

void Normalizer::add(const Json& normalizer, const Json& config) {
  for (const Json& stage :
       read_stages(normalizer, "normalizers",
                   {"BertNormalizer", "Lowercase", "NFC", "NFD", "NFKC", "NFKD", "Nmt",
                    "Precompiled", "Prepend", "Replace", "Strip", "StripAccents"})) {
    if (stage["type"].string() != "BertNormalizer") {
      stages_.push_back(read_stage(stage));
      continue;
    }
    BertSteps steps{.clean = stage["clean_text"].boolean_or(true),
                    .space_ideographs = stage["handle_chinese_chars"].boolean_or(true),
                    .lowercase = stage["lowercase"].boolean_or(true)};
    if (!stage["strip_accents"].is_null()) steps.strip_accents = stage["strip_accents"].boolean();
    add_bert(steps, config);
  }
}

void Normalizer::add_bert(BertSteps steps, const Json& config) {
  steps.lowercase = config["do_lower_case"].boolean_or(steps.lowercase);
  if (steps.clean) stages_.push_back(filter(unicode::is_control, unicode::is_space));
  if (config["tokenize_chinese_chars"].boolean_or(steps.space_ideographs)) {
    stages_.emplace_back(space_ideographs);
  }
  if (config["strip_accents"].boolean_or(steps.strip_accents.value_or(steps.lowercase))) {
    stages_.push_back(unicode_form(/*compatibility=*/false, /*composed=*/false));
    stages_.push_back(filter(unicode::is_accent));
  }
  if (steps.lowercase) add_lowercase();
}

void Normalizer::add_lowercase() { stages_.emplace_back(lowercase); }

TextView Normalizer::operator()(const TextView& text, Text& storage) const {
  TextView current = text;
  Text next(text);
  for (const NormalizerStage& stage : stages_) {
    if (current.size() == 0) break;
    next.clear();
    stage(current, next);
    if (next.size() > max_growth * text.size() + growth_allowance) {
      fail<FileError>("the tokenizer's normalizer makes a text more than {} times as long",
                      max_growth);
    }
    std::swap(storage, next);
    current = storage.view();
  }
  return current;
}

}  // namespace tenslet::models
