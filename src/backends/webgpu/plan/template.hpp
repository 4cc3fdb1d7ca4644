// WGSL has neither templates nor includes, and is only fast when unrolled. So the files in shaders/
// pass through this preprocessor:
//
//   ${EXPRESSION}              Its value, anywhere in a line. These nest.
//   #let NAME = EXPRESSION     Until the end of the file or of the enclosing #for.
//   #if, #elif, #else, #end
//   #for NAME in EXPRESSION    Over 0 to n - 1, or over the words of a text, up to #end.
//   #include FILE NAME = EXPRESSION, ...
//                              The file sees all that is set here. Without arguments it is taken
//                              once only.
//
// Expressions have integers, "texts", names (which may hold dots), parentheses, and C's operators
// ! * / % + - << < <= > >= == != && ||. Lines that are only comments are dropped.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <variant>

namespace tenslet::webgpu {

using Constant = std::variant<std::int64_t, std::string>;
using Constants = std::map<std::string, Constant, std::less<>>;

struct ShaderFile {
  std::string_view name;
  std::string_view text;
};

/// The files of shaders/, as the build embedded them.
std::span<const ShaderFile> embedded_shaders();

/// Throws DeviceError, naming the file and the line, if a template is malformed.
std::string render(std::string_view file, const Constants& constants,
                   std::span<const ShaderFile> files = embedded_shaders());

}  // namespace tenslet::webgpu
