#pragma once

#include <exception>

#include "api/json.hpp"
#include "http/message.hpp"

namespace tenslet::server {

/// OpenAI's {"error": {...}} for anything that a request threw. It also fills in the report's
/// status, and its fault unless that is the client's.
Json describe_error(const std::exception_ptr& error, Report& report);

}  // namespace tenslet::server
