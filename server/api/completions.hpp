#pragma once

#include "api/completion_request.hpp"
#include "http/message.hpp"
#include "workers/generator.hpp"

namespace tenslet::server {

/// Runs what was asked of /v1/chat/completions or /v1/completions.
HttpResponse run_completion(CompletionRequest asked, Generator& generator, HttpRequest& request);

}  // namespace tenslet::server
