// The dtype of something new, for which Python may give None, as it may for the device.
#pragma once

#include <optional>

#include "binding.hpp"

namespace tenslet::python {

/// A parameter that is a DType, and is `usual` where Python gives None.
template <DType usual>
struct DTypeOr {
  DType value;

  operator DType() const { return value; }
};

template <DType usual>
struct Form<DTypeOr<usual>> {
  using Type = std::optional<DType>;
  static DTypeOr<usual> take(const Type& given) { return {given.value_or(usual)}; }
};

}  // namespace tenslet::python
