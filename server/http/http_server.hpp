// HTTP/1.1, by libmicrohttpd. Each connection has a thread, so that a request is plain code that
// waits, and no request's parsing or tokenizing holds up another's stream.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "http/connections.hpp"
#include "http/listener.hpp"
#include "http/message.hpp"

struct MHD_Daemon;

namespace tenslet::server {

class HttpServer {
 public:
  HttpServer(HttpHandler& handler, std::int64_t max_connections, Clock::duration client_timeout);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  ~HttpServer() { stop({}); }

  void start(Listener& listener);
  /// Answers new requests with 503 while the others finish. After `limit` they are made to, and
  /// get a moment to say so. Once it returns, the handler is not called again.
  void stop(Clock::duration limit);

  std::int64_t connections() const { return connections_.count(); }

 private:
  class Exchange;
  struct Callbacks;

  HttpHandler& handler_;
  const std::int64_t max_connections_;
  Connections connections_;
  /// What all the bodies that are held count against their limit.
  std::atomic<std::int64_t> body_bytes_ = 0;
  Wakeup abandon_;

  std::mutex mutex_;
  std::condition_variable exchange_ended_;
  /// Those that began before it was stopping.
  std::int64_t exchanges_ = 0;
  bool is_stopping_ = false;

  MHD_Daemon* daemon_ = nullptr;
};

}  // namespace tenslet::server
