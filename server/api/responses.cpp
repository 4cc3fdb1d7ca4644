#include "api/responses.hpp"

#include <fmt/core.h>

#include <chrono>
#include <random>
#include <utility>

namespace tenslet::server {

HttpResponse json_response(const Json& value) { return {.body = text_of(value)}; }

std::string event_of(const Json& value) { return fmt::format("data: {}\n\n", text_of(value)); }

HttpResponse event_stream(std::function<std::string()> next) {
  // The header keeps nginx from holding events back.
  return {.content_type = "text/event-stream; charset=utf-8",
          .stream = std::move(next),
          .headers = {{"X-Accel-Buffering", "no"}}};
}

std::uint64_t random_bits() {
  thread_local std::random_device source;
  return std::uniform_int_distribution<std::uint64_t>()(source);
}

std::string new_id(std::string_view prefix) {
  return fmt::format("{}{:016x}{:08x}", prefix, random_bits(), random_bits() >> 32);
}

std::int64_t unix_time() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

}  // namespace tenslet::server
