#include "api/texts.hpp"

#include <fmt/core.h>

namespace tenslet::server {

Truncation::Truncation(Field& body, const char* field, std::int64_t max_length)
    : is_allowed_(body.take("truncate").boolean().value_or(false)),
      field_(field),
      max_length_(max_length) {}

void Truncation::check(std::size_t text, bool is_truncated) const {
  if (!is_truncated || is_allowed_) return;
  Field(nullptr, field_)
      .fail(fmt::format("passes the model's {} tokens in its text at index {}. Shorten it, or send "
                        "\"truncate\": true",
                        max_length_, text),
            "context_length_exceeded");
}

Json usage_of(const Report& report) {
  return {{"prompt_tokens", report.input_tokens}, {"total_tokens", report.input_tokens}};
}

}  // namespace tenslet::server
