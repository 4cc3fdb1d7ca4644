#pragma once

#include <span>
#include <string_view>

#include "http/message.hpp"

namespace tenslet::server {

struct EmbeddedFile {
  std::string_view name;
  std::string_view text;
};

/// page.html alone. The build generates its definition.
std::span<const EmbeddedFile> embedded_files();

/// The chat page, under a policy that lets it run only its own script and style, and reach only
/// this server.
HttpResponse page_response();

}  // namespace tenslet::server
