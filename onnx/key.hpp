// Keys of hash tables, as bytes that are equal only if the values that made them are.
#pragma once

#include <ranges>
#include <string>
#include <type_traits>

#include "array.hpp"

namespace tenslet::onnx {

/// Appends a number, an enum, an Array, or a range of them.
template <class T>
void append_key(std::string& key, const T& value) {
  if constexpr (std::is_same_v<T, Array>) {
    append_key(key, value.dtype);
    append_key(key, value.shape);
    key += value.bytes;
  } else if constexpr (std::ranges::range<T>) {
    append_key(key, std::ranges::distance(value));
    for (const auto& element : value) append_key(key, element);
  } else {
    key.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
}

}  // namespace tenslet::onnx
