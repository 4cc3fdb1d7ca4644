// Writes the messages of onnx.proto. A message is its fields, end to end.
#pragma once

#include <protozero/pbf_writer.hpp>

#include <cstdint>
#include <string>

namespace tenslet::fuzz {

/// One field of a message, by its number.
inline std::string field(std::uint32_t number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_string(number, bytes);
  return message;
}

inline std::string integer(std::uint32_t number, std::int64_t value) {
  std::string message;
  protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

inline std::string real(std::uint32_t number, float value) {
  std::string message;
  protozero::pbf_writer(message).add_float(number, value);
  return message;
}

inline std::string attribute(const std::string& name, const std::string& value) {
  return field(5, field(1, name) + value);
}

}  // namespace tenslet::fuzz
