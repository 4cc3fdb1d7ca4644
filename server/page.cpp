#include "page.hpp"

#include <fmt/core.h>

#include <string>

#include <tenslet/sha256.hpp>

#include "api/base64.hpp"

namespace tenslet::server {
namespace {

/// A policy's sources for all the elements of one tag.
std::string hashes_of(std::string_view page, std::string_view tag) {
  const std::string opening = fmt::format("<{}", tag);
  const std::string closing = fmt::format("</{}>", tag);
  std::string sources;
  for (std::size_t at = page.find(opening); at != page.npos; at = page.find(opening, at)) {
    const std::size_t start = page.find('>', at) + 1;
    at = page.find(closing, start);
    const std::string digits = sha256(page.substr(start, at - start));
    std::string bytes;
    for (std::size_t pair = 0; pair < digits.size(); pair += 2) {
      bytes += static_cast<char>(std::stoi(digits.substr(pair, 2), nullptr, 16));
    }
    sources += fmt::format(" 'sha256-{}'", base64(std::as_bytes(std::span(bytes))));
  }
  return sources;
}

}  // namespace

HttpResponse page_response() {
  const std::string_view page = embedded_files().front().text;
  static const std::string policy = fmt::format(
      "default-src 'none'; script-src{}; style-src{}; connect-src 'self'; img-src data:; "
      "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
      hashes_of(page, "script"), hashes_of(page, "style"));
  return {.content_type = "text/html; charset=utf-8",
          .body = std::string(page),
          .headers = {{"Content-Security-Policy", policy}, {"Referrer-Policy", "same-origin"}}};
}

}  // namespace tenslet::server
