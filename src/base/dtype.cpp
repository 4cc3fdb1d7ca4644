#include <array>

#include "base/check.hpp"

namespace tenslet {
namespace {

struct Names {
  std::string_view full;
  std::string_view brief;
};

// In the order of the enumeration.
constexpr std::array<Names, 15> names{{
    {"float32", "f32"},
    {"float16", "f16"},
    {"bfloat16", "bf16"},
    {"int32", "i32"},
    {"bool", "bool"},
    {"float64", "f64"},
    {"int64", "i64"},
    {"int16", "i16"},
    {"int8", "i8"},
    {"uint64", "u64"},
    {"uint32", "u32"},
    {"uint16", "u16"},
    {"uint8", "u8"},
    {"float8_e4m3", "e4m3"},
    {"float8_e5m2", "e5m2"},
}};

}  // namespace

std::string_view to_string(DType dtype) { return names.at(static_cast<std::size_t>(dtype)).full; }

DType parse_dtype(std::string_view name) {
  for (std::size_t at = 0; at < names.size(); ++at) {
    if (name == names[at].full || name == names[at].brief) return static_cast<DType>(at);
  }
  fail("dtype: expected a name such as float32, float16 or bfloat16, but got \"{}\"", name);
}

}  // namespace tenslet
