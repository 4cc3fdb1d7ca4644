#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "http/message.hpp"
#include "metrics.hpp"

namespace tenslet::server {

/// A model, with the threads that run it. Any thread may call it.
class ServedModel {
 public:
  struct Description {
    /// Such as "generate".
    std::string_view task;
    /// The most tokens in a text.
    std::optional<std::int64_t> max_length{};
    bool chats = false;
  };

  ServedModel() = default;
  ServedModel(const ServedModel&) = delete;
  ServedModel& operator=(const ServedModel&) = delete;
  virtual ~ServedModel() = default;

  virtual Description describe() const = 0;
  virtual void expose(Exposition& exposition, std::string_view labels) const = 0;
};

inline HttpError queue_is_full() {
  return {503, "The model's queue is full. Try again soon.", "", "overloaded"};
}

/// The gauges that every kind of model has.
inline void expose_load(Exposition& exposition, std::string_view labels, std::int64_t running,
                        std::int64_t waiting) {
  exposition.gauge("running", "Sequences or requests that a model works on.", labels, running);
  exposition.gauge("waiting", "Sequences or requests in its queue.", labels, waiting);
}

}  // namespace tenslet::server
