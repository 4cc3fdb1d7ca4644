#include "text/jinja/string.hpp"

#include "fail.hpp"
#include "text/jinja/budget.hpp"
#include "text/unicode.hpp"
#include "text/utf8.hpp"

namespace tenslet::models::jinja {

String from_utf8(std::string_view text, bool is_input) {
  spend_characters(text.size());
  String result;
  for (std::size_t at = 0; at < text.size();) {
    result.push_back(utf8::next(text, at) | (is_input ? input_mark : 0));
  }
  return result;
}

std::string to_utf8(StringView text) {
  std::string result;
  for (const char32_t character : text) utf8::append(result, code_of(character));
  return result;
}

void append(String& text, StringView more) {
  if (text.size() + more.size() > max_string_length) {
    fail<ArgumentError>("it makes a text past the limit of {} characters", max_string_length);
  }
  spend_characters(more.size() + 1);
  text += more;
}

std::size_t find(StringView text, StringView sought, std::size_t from) {
  for (std::size_t at = from; at + sought.size() <= text.size(); ++at) {
    std::size_t same = 0;
    while (same < sought.size() && MarkedTraits::eq(text[at + same], sought[same])) ++same;
    spend_characters(same + 1);
    if (same == sought.size()) return at;
  }
  return StringView::npos;
}

bool is_space(char32_t character) {
  const char32_t code = code_of(character);
  return unicode::is_space(code) || (code >= 0x1C && code <= 0x1F);
}

}  // namespace tenslet::models::jinja
