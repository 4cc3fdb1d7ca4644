// A chat's messages and tools, from Python's dicts.
#pragma once

#include <string>
#include <vector>

#include <tenslet/models/tokenizer.hpp>

#include "json_text.hpp"

namespace tenslet::python {

inline std::vector<models::ChatMessage> chat_of(const Objects& messages) {
  std::vector<models::ChatMessage> converted;
  for (const auto& message : messages) {
    if (!message.contains("role") || !nb::isinstance<nb::str>(message["role"])) {
      throw ArgumentError("chat template: each message needs a \"role\" that is a string");
    }
    converted.push_back(
        {.role = nb::cast<std::string>(message["role"]), .fields = to_json(message)});
  }
  return converted;
}

}  // namespace tenslet::python
