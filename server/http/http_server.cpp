#include "http/http_server.hpp"

#include <fmt/core.h>
#include <microhttpd.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <utility>

namespace tenslet::server {
namespace {

using Lock = std::unique_lock<std::mutex>;

/// A connection's buffers, which must hold its request's headers.
constexpr std::size_t connection_bytes = 32 << 10;
/// How many connections past the limit can be told so at once. Any more are just closed.
constexpr std::int64_t most_surplus_connections = 128;
constexpr std::int64_t most_body_bytes_in_all = std::int64_t{256} << 20;
/// So much of each body does not count, so that large ones cannot keep small ones out.
constexpr std::int64_t uncounted_body_bytes = 64 << 10;
/// To close a socket with unread data resets it, and the client may then lose the response. So this
/// much of a body that is refused is still read.
constexpr std::int64_t most_discarded_bytes = 1 << 20;
constexpr std::size_t stream_block_bytes = 4096;
constexpr std::chrono::seconds time_to_report_stop(1);

int socket_of(MHD_Connection* connection) {
  return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

/// The values of a repeated header are joined with commas, which no single-valued one then passes.
Headers headers_of(MHD_Connection* connection) {
  const auto add = [](void* headers, MHD_ValueKind, const char* name, const char* value) {
    const std::string_view text = trimmed(value == nullptr ? "" : value);
    const auto [at, is_new] = static_cast<Headers*>(headers)->emplace(lower_case(name), text);
    if (!is_new) at->second.append(", ").append(text);
    return MHD_YES;
  };
  Headers headers;
  MHD_get_connection_values(connection, MHD_HEADER_KIND, add, &headers);
  return headers;
}

/// Nothing if the body comes in chunks. Before its version 1.0, libmicrohttpd guesses the length of
/// a request that is unclear about it, and a proxy in front might guess otherwise.
std::optional<std::int64_t> body_length(const HttpRequest& request) {
  const bool has_length = request.headers.contains("content-length");
  if (request.headers.contains("transfer-encoding")) {
    if (!has_length && lower_case(request.header("transfer-encoding")) == "chunked") return {};
    throw HttpError(400, "Transfer-Encoding must be chunked, and come without Content-Length.");
  }
  if (!has_length) return 0;
  const std::string_view text = request.header("content-length");
  std::int64_t length = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), length);
  if (error == std::errc() && end == text.end() && length >= 0) return length;
  throw HttpError(400, "Content-Length must be one number.");
}

}  // namespace

/// One request, from its headers to the end of its response.
class HttpServer::Exchange {
 public:
  Exchange(HttpServer& server, MHD_Connection* connection, const char* method, const char* path)
      : server_(server),
        connection_(connection),
        socket_(socket_of(connection)),
        request_{Client(socket_, server.abandon_), method, path, headers_of(connection)} {
    const Lock lock(server_.mutex_);
    is_late_ = server_.is_stopping_;
    if (!is_late_) ++server_.exchanges_;
  }
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;

  ~Exchange() {
    server_.body_bytes_ -= counted_bytes_;
    const Lock lock(server_.mutex_);
    if (!is_late_ && --server_.exchanges_ == 0) server_.exchange_ended_.notify_all();
  }

  // Each of these gives false if the connection is to be closed.

  bool take_headers() {
    server_.connections_.await_client(socket_);
    bool can_discard = false;
    try {
      const std::optional<std::int64_t> length = body_length(request_);
      can_discard =
          length && *length <= most_discarded_bytes && !request_.headers.contains("expect");
      body_limit_ = server_.handler_.admit(request_);
      if (is_late_) throw HttpError(503, "The server is stopping.", "", "shutting_down");
      if (server_.connections_.is_surplus(socket_)) {
        throw HttpError(503, "The server has too many connections.", "", "overloaded");
      }
      require_within_limit(length.value_or(0));
      return true;
    } catch (...) {
      refusal_ = std::current_exception();
    }
    return can_discard || answer();
  }

  /// libmicrohttpd takes no response in the middle of a body, so a refusal waits for its end.
  bool take_body(std::string_view piece) {
    try {
      if (!refusal_) append(piece);
    } catch (...) {
      refusal_ = std::current_exception();
    }
    if (refusal_) discarded_bytes_ += std::ssize(piece);
    return discarded_bytes_ <= std::max(most_discarded_bytes, body_limit_);
  }

  bool answer() {
    if (request_.report.status != 0) return true;
    server_.connections_.pause(socket_);
    try {
      if (refusal_) std::rethrow_exception(refusal_);
      response_ = server_.handler_.respond(request_);
      // A few bytes of request can ask for many megabytes, which a slow client leaves here.
      count_held(std::ssize(response_.body));
    } catch (...) {
      response_ = server_.handler_.explain(request_, std::current_exception());
    }
    request_.report.status = response_.status;
    server_.connections_.await_client(socket_);
    server_.connections_.extend(socket_, std::ssize(response_.body));
    return queue_response();
  }

  void finish(bool is_whole) {
    // Its work is cancelled first, since the log may have to wait.
    response_.stream = nullptr;
    Report& report = request_.report;
    if (!is_whole && report.status < 400) {
      report.status = server_.connections_.has_timed_out(socket_) ? 408 : client_closed_request;
    }
    server_.connections_.await_client(socket_);
    server_.handler_.record(report);
  }

 private:
  void require_within_limit(std::int64_t bytes) const {
    if (bytes <= body_limit_) return;
    throw HttpError(413, fmt::format("The body may have at most {} bytes.", body_limit_));
  }

  /// The larger of its two bodies counts.
  void count_held(std::int64_t size) {
    const std::int64_t more = size - uncounted_body_bytes - counted_bytes_;
    if (more <= 0) return;
    counted_bytes_ += more;
    if ((server_.body_bytes_ += more) <= most_body_bytes_in_all) return;
    server_.body_bytes_ -= more;
    counted_bytes_ -= more;
    throw HttpError(503, "The server holds too many large bodies.", "", "overloaded");
  }

  void append(std::string_view piece) {
    const std::int64_t size = std::ssize(request_.body) + std::ssize(piece);
    require_within_limit(size);
    count_held(size);
    request_.body += piece;
    server_.connections_.extend(socket_, std::ssize(piece));
  }

  bool queue_response() {
    const auto read = [](void* self, std::uint64_t, char* block, std::size_t size) noexcept {
      return static_cast<Exchange*>(self)->read_stream(block, size);
    };
    const std::unique_ptr<MHD_Response, decltype(&MHD_destroy_response)> response(
        response_.stream
            ? MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, stream_block_bytes, read, this,
                                                nullptr)
            : MHD_create_response_from_buffer(response_.body.size(), response_.body.data(),
                                              MHD_RESPMEM_PERSISTENT),
        MHD_destroy_response);
    if (!response) return false;
    Headers& headers = response_.headers;
    headers["Content-Type"] = response_.content_type;
    headers["X-Content-Type-Options"] = "nosniff";
    headers["Cache-Control"] = "no-store";
    if (is_late_ || server_.connections_.is_surplus(socket_)) headers["Connection"] = "close";
    for (const auto& [name, value] : headers) {
      MHD_add_response_header(response.get(), name.c_str(), value.c_str());
    }
    return MHD_queue_response(connection_, response_.status, response.get()) == MHD_YES;
  }

  ssize_t read_stream(char* block, std::size_t size) noexcept {
    try {
      if (unsent_.empty()) {
        server_.connections_.pause(socket_);
        response_.body = response_.stream();
        unsent_ = response_.body;
      }
      server_.connections_.await_client(socket_);
    } catch (...) {
      return MHD_CONTENT_READER_END_WITH_ERROR;
    }
    if (unsent_.empty()) return MHD_CONTENT_READER_END_OF_STREAM;
    const std::size_t count = unsent_.copy(block, size);
    unsent_.remove_prefix(count);
    return static_cast<ssize_t>(count);
  }

  HttpServer& server_;
  MHD_Connection* connection_;
  int socket_;
  /// Whether it came once the server was stopping.
  bool is_late_ = false;

  HttpRequest request_;
  std::int64_t body_limit_ = 0;
  std::int64_t counted_bytes_ = 0;
  std::exception_ptr refusal_;
  std::int64_t discarded_bytes_ = 0;

  HttpResponse response_;
  /// Of a stream's last piece.
  std::string_view unsent_;
};

/// No exception may pass through libmicrohttpd. Those that get here are for lack of memory, and
/// cost only their own connection.
struct HttpServer::Callbacks {
  static void on_connection(void* server, MHD_Connection* connection, void**,
                            MHD_ConnectionNotificationCode event) noexcept {
    Connections& connections = static_cast<HttpServer*>(server)->connections_;
    const int socket = socket_of(connection);
    try {
      event == MHD_CONNECTION_NOTIFY_STARTED ? connections.add(socket) : connections.remove(socket);
    } catch (...) {
      ::shutdown(socket, SHUT_RDWR);
    }
  }

  /// It comes after the headers, with each piece of the body, and then once more.
  static MHD_Result on_request(void* server, MHD_Connection* connection, const char* path,
                               const char* method, const char*, const char* piece,
                               std::size_t* size, void** state) noexcept {
    try {
      auto* exchange = static_cast<Exchange*>(*state);
      bool stays_open = false;
      if (exchange == nullptr) {
        *state = exchange =
            new Exchange(*static_cast<HttpServer*>(server), connection, method, path);
        stays_open = exchange->take_headers();
      } else if (*size > 0) {
        stays_open = exchange->take_body({piece, std::exchange(*size, 0)});
      } else {
        stays_open = exchange->answer();
      }
      return stays_open ? MHD_YES : MHD_NO;
    } catch (...) {
      return MHD_NO;
    }
  }

  static void on_end(void*, MHD_Connection* connection, void** state,
                     MHD_RequestTerminationCode how) noexcept {
    const std::unique_ptr<Exchange> exchange(
        static_cast<Exchange*>(std::exchange(*state, nullptr)));
    try {
      if (exchange) exchange->finish(how == MHD_REQUEST_TERMINATED_COMPLETED_OK);
    } catch (...) {
      ::shutdown(socket_of(connection), SHUT_RDWR);
    }
  }
};

HttpServer::HttpServer(HttpHandler& handler, std::int64_t max_connections,
                       Clock::duration client_timeout)
    : handler_(handler),
      max_connections_(max_connections),
      connections_(max_connections, client_timeout) {}

void HttpServer::start(Listener& listener) {
  const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC;
  const auto connection_limit = static_cast<unsigned>(max_connections_ + most_surplus_connections);
  // clang-format off
  daemon_ = MHD_start_daemon(flags, 0, nullptr, nullptr, &Callbacks::on_request, this,
      MHD_OPTION_LISTEN_SOCKET, listener.listen(),
      MHD_OPTION_CONNECTION_LIMIT, connection_limit,
      MHD_OPTION_CONNECTION_MEMORY_LIMIT, connection_bytes,
      MHD_OPTION_STRICT_FOR_CLIENT, 1,
      MHD_OPTION_NOTIFY_CONNECTION, &Callbacks::on_connection, this,
      MHD_OPTION_NOTIFY_COMPLETED, &Callbacks::on_end, nullptr,
      MHD_OPTION_END);
  // clang-format on
  if (daemon_ == nullptr) fail_to("start the HTTP server");
}

void HttpServer::stop(Clock::duration limit) {
  if (daemon_ == nullptr) return;
  {
    Lock lock(mutex_);
    is_stopping_ = true;
    const auto is_idle = [&] { return exchanges_ == 0; };
    exchange_ended_.wait_for(lock, limit, is_idle);
    abandon_.signal();
    exchange_ended_.wait_for(lock, time_to_report_stop, is_idle);
  }
  MHD_stop_daemon(std::exchange(daemon_, nullptr));
}

}  // namespace tenslet::server
