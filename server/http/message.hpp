// A request and its response, as the endpoints see them.
#pragma once

#include <chrono>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "http/descriptor.hpp"

namespace tenslet::server {

using Clock = std::chrono::steady_clock;
/// By their names, which in a request are in lower case.
using Headers = std::map<std::string, std::string, std::less<>>;

/// What nginx logs for a client that left before its answer was whole.
inline constexpr int client_closed_request = 499;

/// Ends a request with this status.
struct HttpError : std::runtime_error {
  HttpError(int status_code, const std::string& message, std::string field = {},
            std::string error_code = {})
      : runtime_error(message),
        status(status_code),
        param(std::move(field)),
        code(std::move(error_code)) {}

  int status;
  /// As in OpenAI's errors: the field that is at fault, and a name for programs to match.
  std::string param;
  std::string code;
};

/// The other end of a request. Its own thread waits here for the threads that do its work.
class Client {
 public:
  /// `abandon` is signalled for good when the server gives up on all requests.
  Client(int socket, const Wakeup& abandon) : socket_(socket), abandon_(abandon) {}

  /// For a thread that has something for this client, and that may outlive it.
  std::shared_ptr<const Wakeup> wakeup();
  /// Waits for that. Throws HttpError as soon as the client leaves, or the server gives up.
  void wait();
  /// The same, but it gives up after `limit`.
  void wait_for(std::chrono::milliseconds limit);

 private:
  int socket_;
  const Wakeup& abandon_;
  std::shared_ptr<const Wakeup> wakeup_;
};

/// What the log and the metrics get to know about a request. None of it is the client's text.
struct Report {
  Clock::time_point start = Clock::now();
  std::string_view route = "other";
  std::string_view model{};
  /// Zero until it is known.
  int status = 0;
  /// What went wrong on the server's side, if anything did.
  std::string fault{};
  bool has_device_failed = false;
  std::int64_t input_tokens = 0;
  std::int64_t output_tokens = 0;
  /// Of the longest choice.
  std::int64_t steps = 0;
  std::optional<Clock::time_point> first_token{};
  Clock::time_point last_token{};
};

struct HttpRequest {
  /// Empty if it is absent.
  std::string_view header(std::string_view name) const;
  /// Of Content-Type, in lower case and without parameters.
  std::string media_type() const;

  Client client;
  std::string method;
  std::string path;
  Headers headers{};
  std::string body{};
  Report report{};
};

struct HttpResponse {
  int status = 200;
  std::string content_type = "application/json";
  std::string body{};
  /// In place of a body: gives each piece in turn, and then an empty one. It may wait.
  std::function<std::string()> stream{};
  Headers headers{};
};

/// What an HttpServer serves. All calls for one request come on one thread, and may wait.
class HttpHandler {
 public:
  /// Sees a request before its body. Gives the most bytes that this may have, or throws.
  virtual std::int64_t admit(HttpRequest& request) = 0;
  virtual HttpResponse respond(HttpRequest& request) = 0;
  /// The response to what either threw, or to an HttpError of the server's own.
  virtual HttpResponse explain(HttpRequest& request, const std::exception_ptr& error) = 0;
  /// Comes once for each request, however it ended.
  virtual void record(const Report& report) = 0;

 protected:
  ~HttpHandler() = default;
};

std::string lower_case(std::string_view text);
/// Without the spaces and tabs around it.
std::string_view trimmed(std::string_view text);

}  // namespace tenslet::server
