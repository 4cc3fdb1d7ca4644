// Single HTTP requests. Redirects are left to the caller, who needs the headers of each hop.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <tenslet/hub.hpp>

namespace tenslet::hub {

/// A failure that another try may not meet.
class TransientError : public HubError {
 public:
  using HubError::HubError;

  /// Whether the server answered so, rather than the connection failing.
  bool server_is_busy = false;
  /// How long it asked to be left alone.
  std::chrono::seconds retry_after{};
};

struct Response {
  long status = 0;
  /// By names in lower case.
  std::map<std::string, std::string> headers;
  /// The absolute URL that a redirect leads to, and otherwise empty.
  std::string redirect;

  /// Empty if absent.
  std::string header(const std::string& name) const;
  std::optional<std::int64_t> size_header(const std::string& name) const;
  /// How long Retry-After or RateLimit asks the client to wait, or zero.
  std::chrono::seconds retry_after() const;
};

/// Percent-encodes all but unreserved characters, and slashes if they are to be kept.
std::string escape(std::string_view text, bool keep_slashes);

/// "https://host:port". Throws HubError unless the URL is HTTP or HTTPS.
std::string origin_of(const std::string& url);

/// Keeps connections open between requests. A failure to get a whole reply is a TransientError.
class HttpClient {
 public:
  /// Takes each part of the body of a reply with status 200 or 206. It may throw.
  using Sink = std::function<void(const Response&, std::string_view)>;

  explicit HttpClient(const Options& options);

  Response head(const std::string& url);
  /// Asks for the body from byte `offset` on.
  Response get(const std::string& url, std::int64_t offset, const Sink& sink);

  /// Whether the endpoint has refused the token, which is then no longer sent.
  bool token_was_refused() const { return token_was_refused_; }

 private:
  bool sends_token(const std::string& url) const;
  bool refuses_token(const std::string& url, const Response& response);
  void prepare(const std::string& url);
  Response perform(const std::string& url, const Sink& sink);

  const Options& options_;
  std::string endpoint_origin_;
  bool token_was_refused_ = false;
  std::unique_ptr<void, void (*)(void*)> handle_;
};

}  // namespace tenslet::hub
