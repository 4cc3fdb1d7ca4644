// The forms in which clients upload files (RFC 7578). libmicrohttpd's own reader of them could be
// crashed before its version 0.9.76, and refuses the unquoted names that some clients send.
#pragma once

#include <string_view>
#include <vector>

#include "http/message.hpp"

namespace tenslet::server {

/// It points into the request's body. A file's own name is dropped.
struct FormPart {
  std::string_view name;
  std::string_view content;
};

/// Throws HttpError unless the body is multipart/form-data, with at most 64 parts.
std::vector<FormPart> read_form(const HttpRequest& request);

}  // namespace tenslet::server
