#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include <tenslet/models/transcript_text.hpp>

namespace tenslet::models {
namespace {

bool is_blank(utf8proc_int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return code == ' ' || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

/// SubRip has no escapes, yet players act on "<i>", "{\an8}", "\N", "&lt;" and "-->". An invisible
/// word joiner inside each leaves it as text, where many players would show an entity as it is.
std::string without_markup(std::string_view line) {
  constexpr std::string_view joiner = "\u2060";
  std::string text;
  for (; !line.empty(); line.remove_prefix(1)) {
    text += line[0];
    const bool opens_entity = line[0] == '&' && line.find(';') < line.find(' ');
    if (opens_entity || line.starts_with("->") || line.find_first_of("<{\\") == 0) text += joiner;
  }
  return text;
}

/// This also keeps "-->" from ending the cue.
std::string escaped_for_vtt(std::string_view line) {
  std::string text;
  for (const char letter : line) {
    text += letter == '&'   ? "&amp;"
            : letter == '<' ? "&lt;"
            : letter == '>' ? "&gt;"
                            : std::string(1, letter);
  }
  return text;
}

std::string on_one_line(std::string_view rest) {
  std::string line;
  bool needs_space = false;
  while (!rest.empty()) {
    utf8proc_int32_t code = 0;
    const utf8proc_ssize_t used = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(rest.data()), std::ssize(rest), &code);
    const std::string_view character = rest.substr(0, std::max<utf8proc_ssize_t>(used, 1));
    rest.remove_prefix(character.size());
    if (used < 0 || is_blank(code)) {
      needs_space = !line.empty();
      continue;
    }
    if (std::exchange(needs_space, false)) line += ' ';
    line += character;
  }
  return line;
}

std::int64_t milliseconds(double seconds) { return std::llround(seconds * 1000); }

}  // namespace

std::string line_of(const Segment& segment) { return on_one_line(segment.text); }

std::string srt_cue_of(const Segment& segment, std::int64_t number) {
  return fmt::format("{}\n{} --> {}\n{}\n\n", number, clock_time(segment.start),
                     clock_time(segment.end), without_markup(line_of(segment)));
}

std::string vtt_cue_of(const Segment& segment) {
  std::string text;
  std::int64_t latest = milliseconds(segment.start);
  for (const TimedWord& word : segment.words) {
    const std::string letters = on_one_line(word.text);
    if (letters.empty()) continue;
    if (!text.empty() && !word.text.starts_with(letters[0])) text += ' ';
    // The times in a cue must rise, and lie inside it.
    const std::int64_t start = milliseconds(word.start);
    if (start > latest && start < milliseconds(segment.end)) {
      text += fmt::format("<{}>", clock_time(word.start, '.'));
      latest = start;
    }
    text += escaped_for_vtt(letters);
  }
  return fmt::format("{} --> {}\n{}\n\n", clock_time(segment.start, '.'),
                     clock_time(segment.end, '.'),
                     segment.words.empty() ? escaped_for_vtt(line_of(segment)) : text);
}

std::string clock_time(double seconds, char decimal_mark) {
  const std::int64_t time = milliseconds(seconds);
  return fmt::format("{:02}:{:02}:{:02}{}{:03}", time / 3'600'000, time / 60'000 % 60,
                     time / 1000 % 60, decimal_mark, time % 1000);
}

}  // namespace tenslet::models
