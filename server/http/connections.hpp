// Bounds how many connections are open, and how long each may keep the server waiting.
// libmicrohttpd's own timeout starts again at every byte, so it never ends a slow client.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <mutex>
#include <thread>

#include "http/message.hpp"

namespace tenslet::server {

/// A connection is named by its socket, which must stay open until it has been removed. One that
/// passes its deadline is shut down, which its own thread then notices.
class Connections {
 public:
  Connections(std::int64_t limit, Clock::duration timeout);

  /// At the limit, it closes the connection that has kept the server waiting longest, if that is
  /// over a second. Otherwise the new one is surplus, and is given only the time to be told so.
  void add(int socket);
  void remove(int socket);
  bool is_surplus(int socket) const;
  /// Without those that are surplus or being closed.
  std::int64_t count() const;

  /// The client has the timeout from now to send or read something.
  void await_client(int socket);
  /// Adds the time that so many bytes take at the slowest rate that is tolerated.
  void extend(int socket, std::int64_t bytes);
  /// It is the client that waits now, so there is no deadline.
  void pause(int socket);
  bool has_timed_out(int socket) const;

 private:
  enum class State : std::uint8_t { counted, surplus, closing };

  struct Connection {
    State state = State::counted;
    Clock::time_point deadline{};
  };

  void set_deadline(int socket, Clock::time_point deadline);
  void shut_down(int socket, Connection& connection);
  void evict_slowest();
  void watch(const std::stop_token& stop);

  const std::int64_t limit_;
  const Clock::duration timeout_;

  mutable std::mutex mutex_;
  std::condition_variable_any stopped_;
  std::map<int, Connection> connections_;
  std::int64_t count_ = 0;
  std::jthread watchdog_;
};

}  // namespace tenslet::server
