// The forms in which Python gives a number for each spatial axis.
#pragma once

#include <fmt/core.h>

#include <string>
#include <variant>
#include <vector>

#include "binding.hpp"

namespace tenslet::python {

/// Takes the arguments of one operation. Each has N numbers, or one for all axes.
template <int N>
struct SizeReader {
  std::string operation;

  /// For a family such as "conv", whose members are "conv1d" and so on.
  static SizeReader of_family(const char* family) { return {fmt::format("{}{}d", family, N)}; }

  SizeNd<N> operator()(const char* argument, const Dims& given) const {
    if (given.size() == 1) return given[0];
    if constexpr (N == 2) {
      if (given.size() == 2) return {given[0], given[1]};
    } else if constexpr (N == 3) {
      if (given.size() == 3) return {given[0], given[1], given[2]};
    }
    throw ArgumentError(
        fmt::format("{}: {} needs one number, or one for each of {} axes, but is {}", operation,
                    argument, N, to_string(given)));
  }
};

template <int N>
struct SizeForm {
  using Type = Form<Dims>::Type;
  static SizeNd<N> take(const Type& given) {
    return SizeReader<N>{"setting an option"}("it", Form<Dims>::take(given));
  }
};

template <>
struct Form<Size2d> : SizeForm<2> {};
template <>
struct Form<Size3d> : SizeForm<3> {};

/// A convolution's padding: numbers, "same" or "valid".
struct ConvPadding {
  Dims amounts{0};
  bool is_same = false;
};

enum class NamedPadding : std::uint8_t { valid, same };
template <>
inline constexpr char words<NamedPadding>[] = "'valid', 'same'";

template <>
struct Form<ConvPadding> {
  using Type = std::variant<std::int64_t, std::vector<std::int64_t>, Word<NamedPadding>>;
  static ConvPadding take(const Type& given) {
    if (const auto* all = std::get_if<0>(&given)) return {Dims{*all}};
    if (const auto* each = std::get_if<1>(&given)) return {Dims(*each)};
    return {.is_same = Form<NamedPadding>::take(std::get<2>(given)) == NamedPadding::same};
  }
};

}  // namespace tenslet::python
