#include "http/connections.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace tenslet::server {
namespace {

using namespace std::chrono_literals;
using Lock = std::unique_lock<std::mutex>;

constexpr Clock::duration watch_period = 100ms;
/// A client that means to send a request has done so by then.
constexpr Clock::duration brief_wait = 1s;
constexpr std::int64_t slowest_bytes_per_second = 64 << 10;

}  // namespace

Connections::Connections(std::int64_t limit, Clock::duration timeout)
    : limit_(limit),
      timeout_(timeout),
      watchdog_([this](const std::stop_token& stop) { watch(stop); }) {}

void Connections::add(int socket) {
  const Lock lock(mutex_);
  if (count_ == limit_) evict_slowest();
  const Clock::time_point now = Clock::now();
  if (count_ == limit_) {
    connections_[socket] = {.state = State::surplus, .deadline = now + brief_wait};
  } else {
    connections_[socket] = {.deadline = now + timeout_};
    ++count_;
  }
}

void Connections::remove(int socket) {
  const Lock lock(mutex_);
  const auto node = connections_.extract(socket);
  if (node && node.mapped().state == State::counted) --count_;
}

bool Connections::is_surplus(int socket) const {
  const Lock lock(mutex_);
  return connections_.at(socket).state == State::surplus;
}

bool Connections::has_timed_out(int socket) const {
  const Lock lock(mutex_);
  return connections_.at(socket).state == State::closing;
}

std::int64_t Connections::count() const {
  const Lock lock(mutex_);
  return count_;
}

void Connections::await_client(int socket) { set_deadline(socket, Clock::now() + timeout_); }

void Connections::pause(int socket) { set_deadline(socket, Clock::time_point::max()); }

void Connections::extend(int socket, std::int64_t bytes) {
  const Lock lock(mutex_);
  Connection& connection = connections_.at(socket);
  if (connection.state != State::counted) return;
  connection.deadline += std::chrono::microseconds(bytes * 1'000'000 / slowest_bytes_per_second);
}

void Connections::set_deadline(int socket, Clock::time_point deadline) {
  const Lock lock(mutex_);
  Connection& connection = connections_.at(socket);
  if (connection.state == State::counted) connection.deadline = deadline;
}

void Connections::shut_down(int socket, Connection& connection) {
  ::shutdown(socket, SHUT_RDWR);
  if (connection.state == State::counted) --count_;
  connection = {.state = State::closing, .deadline = Clock::time_point::max()};
}

void Connections::evict_slowest() {
  const auto deadline_of = [](const auto& entry) {
    return entry.second.state == State::counted ? entry.second.deadline : Clock::time_point::max();
  };
  const auto slowest = std::ranges::min_element(connections_, {}, deadline_of);
  const Clock::time_point waiting_since = deadline_of(*slowest) - timeout_;
  if (waiting_since < Clock::now() - brief_wait) shut_down(slowest->first, slowest->second);
}

void Connections::watch(const std::stop_token& stop) {
  Lock lock(mutex_);
  while (!stopped_.wait_for(lock, stop, watch_period, [&] { return stop.stop_requested(); })) {
    const Clock::time_point now = Clock::now();
    for (auto& [socket, connection] : connections_) {
      if (connection.deadline < now) shut_down(socket, connection);
    }
  }
}

}  // namespace tenslet::server
