// What the endpoints' responses have in common.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "api/json.hpp"
#include "http/message.hpp"

namespace tenslet::server {

HttpResponse json_response(const Json& value);
/// A server-sent event.
std::string event_of(const Json& value);
HttpResponse event_stream(std::function<std::string()> next);

/// Such as "chatcmpl-" and then random digits.
std::string new_id(std::string_view prefix);
std::uint64_t random_bits();
std::int64_t unix_time();

}  // namespace tenslet::server
