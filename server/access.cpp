#include "access.hpp"

#include <fmt/core.h>

#include <algorithm>

#include <tenslet/error.hpp>
#include <tenslet/sha256.hpp>

namespace tenslet::server {
namespace {

bool is_made_of(std::string_view text, std::string_view letters) {
  return text.find_first_not_of(letters) == text.npos;
}

/// Without a port, and without the brackets of an IPv6 address.
std::string name_in(std::string_view host) {
  const std::size_t colon = host.rfind(':');
  if (colon != host.npos && is_made_of(host.substr(colon + 1), "0123456789")) {
    host = host.substr(0, colon);
  }
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return lower_case(host);
}

}  // namespace

Access::Access(const Options& options, const Address& address)
    : key_digest_(options.api_key.empty() ? "" : sha256(options.api_key)),
      allows_any_host_(!address.is_loopback() && !options.api_key.empty()) {
  if (!std::ranges::all_of(options.api_key, [](char byte) { return byte > ' ' && byte <= '~'; })) {
    throw ArgumentError("serve: an API key must be one word of printable ASCII");
  }
  if (options.no_api_key && !options.api_key.empty()) {
    throw ArgumentError("serve: there is an API key, and yet --no-api-key says that there is none");
  }
  if (!address.is_loopback() && options.api_key.empty() && !options.no_api_key) {
    throw ArgumentError(fmt::format(
        "serve: other machines can reach {}, so it needs an API key. Set TENSLET_API_KEY, or give "
        "--api-key-file, or give --no-api-key to let anyone in",
        options.host));
  }
  for (const std::string& host : options.allowed_hosts) {
    const std::string& name = allowed_hosts_.emplace_back(lower_case(host));
    if (name.empty() || !is_made_of(name, "abcdefghijklmnopqrstuvwxyz0123456789.-_")) {
      throw ArgumentError(fmt::format(
          "serve: an allowed host is a name without a port, such as models.internal, but got '{}'",
          host));
    }
  }
}

void Access::check_host(const HttpRequest& request) const {
  // A browser always sends one, but a load balancer's probe in HTTP/1.0 may not.
  if (!request.headers.contains("host")) return;
  const std::string name = name_in(request.header("host"));
  if (allows_any_host_ || Address::parse(name) || std::ranges::count(allowed_hosts_, name) > 0) {
    return;
  }
  throw HttpError(403, "The server does not answer to this Host. --allow-host adds a name.", "",
                  "host_not_allowed");
}

void Access::check_origin(const HttpRequest& request) const {
  const std::string_view site = request.header("sec-fetch-site");
  // "none" is a user who typed the address.
  bool is_own = site.empty() || site == "same-origin" || site == "none";
  if (is_own && request.headers.contains("origin")) {
    const std::string origin = lower_case(request.header("origin"));
    const auto is_of = [&](const std::string& host) {
      return origin == "http://" + host || origin == "https://" + host;
    };
    // A proxy may have put its own Host in place of the browser's.
    is_own =
        is_of(lower_case(request.header("host"))) || std::ranges::any_of(allowed_hosts_, is_of);
  }
  if (is_own) return;
  throw HttpError(403, "A page of another origin may not call the server.", "",
                  "origin_not_allowed");
}

void Access::check_key(const HttpRequest& request) const {
  if (key_digest_.empty()) return;
  constexpr std::string_view scheme = "bearer ";
  const std::string_view header = request.header("authorization");
  // How long it takes to compare digests says nothing about the key.
  if (lower_case(header).starts_with(scheme) &&
      sha256(trimmed(header.substr(scheme.size()))) == key_digest_) {
    return;
  }
  throw HttpError(401, "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'.",
                  "", "invalid_api_key");
}

}  // namespace tenslet::server
