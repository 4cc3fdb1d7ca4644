#include "http/multipart.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <string>

namespace tenslet::server {
namespace {

constexpr std::size_t most_parts = 64;
constexpr std::size_t longest_boundary = 70;
constexpr std::size_t longest_part_headers = 4096;

[[noreturn]] void reject(std::string_view fault) {
  throw HttpError(400, fmt::format("The multipart form {}.", fault));
}

/// Takes what comes before `separator` off the front of `text`, and the separator too.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view separator) {
  // Unlike `find`, it takes linear time on any text.
  const void* found = ::memmem(text.data(), text.size(), separator.data(), separator.size());
  if (found == nullptr) return {};
  const std::string_view before(text.data(), static_cast<const char*>(found));
  text.remove_prefix(before.size() + separator.size());
  return before;
}

/// From a header such as `form-data; name="file"`. Empty if it is absent.
std::string_view parameter_of(std::string_view header, std::string_view wanted) {
  while (take_until(header, ";")) {
    const std::optional<std::string_view> name = take_until(header, "=");
    if (!name) break;
    std::string_view value = trimmed(header.substr(0, header.find(';')));
    if (header.starts_with('"')) {
      header.remove_prefix(1);
      value = take_until(header, "\"").value_or("");
    }
    if (lower_case(trimmed(*name)) == wanted) return value;
  }
  return {};
}

FormPart read_part(std::string_view part) {
  std::optional<std::string_view> headers = take_until(part, "\r\n\r\n");
  if (!headers || headers->size() > longest_part_headers) {
    reject(
        fmt::format("has a part whose headers do not end within {} bytes", longest_part_headers));
  }
  // The first line is the rest of the boundary's.
  while (take_until(*headers, "\r\n")) {
    const std::string_view line = headers->substr(0, headers->find("\r\n"));
    if (!lower_case(line).starts_with("content-disposition:")) continue;
    if (const std::string_view name = parameter_of(line, "name"); !name.empty())
      return {name, part};
  }
  reject("has a part without a name");
}

}  // namespace

std::vector<FormPart> read_form(const HttpRequest& request) {
  if (request.media_type() != "multipart/form-data") {
    throw HttpError(415, "Content-Type must be multipart/form-data.");
  }
  const std::string_view boundary = parameter_of(request.header("content-type"), "boundary");
  if (boundary.empty() || boundary.size() > longest_boundary) {
    reject(fmt::format("needs a boundary of 1 to {} characters", longest_boundary));
  }
  const std::string delimiter = fmt::format("\r\n--{}", boundary);
  std::string_view rest = request.body;
  if (!take_until(rest, delimiter.substr(2))) reject("does not hold its boundary");

  std::vector<FormPart> parts;
  while (!rest.starts_with("--")) {
    if (parts.size() == most_parts) reject(fmt::format("has more than {} parts", most_parts));
    const std::optional<std::string_view> part = take_until(rest, delimiter);
    if (!part) reject("is cut short");
    parts.push_back(read_part(*part));
  }
  return parts;
}

}  // namespace tenslet::server
