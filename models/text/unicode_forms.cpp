// Unicode's normalization forms (UAX #15), keeping each character's origin.
#include <algorithm>
#include <string>
#include <vector>

#include "text/normalizers.hpp"
#include "text/unicode.hpp"

namespace tenslet::models {
namespace {

/// Takes decomposed characters, and holds each starter until the marks after it are known.
class Recomposer {
 public:
  Recomposer(bool composed, Text& result) : composed_(composed), result_(result) {}

  void push(char32_t code, Span origin) {
    const int combining_class = unicode::combining_class(code);
    if (combining_class == 0) {
      settle();
      // Some starters join the one before them, as Hangul's vowels do.
      if (held_.size() == 1 && join(code)) return;
      write();
    }
    held_.push_back({code, combining_class, origin});
  }

  void finish() {
    settle();
    write();
  }

 private:
  struct Character {
    char32_t code;
    int combining_class;
    Span origin;
  };

  bool join(char32_t code) {
    if (!composed_ || held_[0].combining_class != 0) return false;
    const std::optional<char32_t> composite = unicode::compose(held_[0].code, code);
    if (composite) held_[0].code = *composite;
    return composite.has_value();
  }

  /// Sorts the marks, and joins to the starter each that no mark of its own class precedes.
  void settle() {
    if (held_.size() < 2) return;
    std::ranges::stable_sort(held_, {}, &Character::combining_class);
    std::size_t kept = 1;
    for (std::size_t at = 1; at < held_.size(); ++at) {
      const bool blocked = held_[kept - 1].combining_class == held_[at].combining_class;
      if (blocked || !join(held_[at].code)) held_[kept++] = held_[at];
    }
    held_.resize(kept);
  }

  void write() {
    for (const Character& character : held_) result_.append(character.code, character.origin);
    held_.clear();
  }

  bool composed_;
  Text& result_;
  std::vector<Character> held_;
};

}  // namespace

NormalizerStage unicode_form(bool compatibility, bool composed) {
  return [=](const TextView& text, Text& result) {
    if (std::ranges::all_of(text.bytes, [](char byte) { return (byte & 0x80) == 0; })) {
      return result.append(text);
    }
    Recomposer recomposer(composed, result);
    std::u32string parts;
    text.for_each_character([&](char32_t code, Span origin) {
      if (code < 0x80) return recomposer.push(code, origin);
      unicode::decompose(code, compatibility, parts);
      for (const char32_t part : parts) recomposer.push(part, origin);
    });
    recomposer.finish();
  };
}

}  // namespace tenslet::models
