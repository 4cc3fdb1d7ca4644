// The forms in which Python gives C++'s parameter types. A value is checked when it is taken, not
// while overloads are matched, so that a wrong one gets the library's own error.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include <tenslet/tenslet.hpp>

namespace tenslet::python {

/// A specialisation has a `Type` for Python to give, and `take` to turn that into a `T`.
template <class T>
struct Form {};

template <class T>
concept HasForm = requires {
  typename Form<std::remove_cvref_t<T>>::Type;
};

template <class T>
struct Passing {
  using Type = T;
};
template <HasForm T>
struct Passing<T> {
  using Type = const typename Form<std::remove_cvref_t<T>>::Type&;
};

template <class T>
using Given = typename Passing<T>::Type;

template <class T>
decltype(auto) take(std::remove_reference_t<Given<T>>& given) {
  if constexpr (HasForm<T>) {
    return Form<std::remove_cvref_t<T>>::take(given);
  } else {
    return given;
  }
}

template <HasForm T>
struct Form<std::optional<T>> {
  using Type = std::optional<typename Form<T>::Type>;
  static std::optional<T> take(const Type& given) {
    return given ? std::optional(Form<T>::take(*given)) : std::nullopt;
  }
};

/// None is the default device.
template <>
struct Form<Device> {
  using Type = std::optional<std::variant<Device, std::string>>;
  static Device take(const Type& given) {
    if (!given) return default_device();
    return std::visit([](const auto& device) { return Device(device); }, *given);
  }
};

template <>
struct Form<Dims> {
  using Type = std::variant<std::int64_t, std::vector<std::int64_t>>;
  static Dims take(const Type& given) {
    return std::visit([](const auto& values) { return Dims{values}; }, given);
  }
};

/// A shape is made before its operation is called, so its own error could not name that.
void require_rank(std::string_view operation, std::size_t rank);

template <class T>
decltype(auto) take(std::remove_reference_t<Given<T>>& given, std::string_view operation) {
  if constexpr (std::is_same_v<std::remove_cvref_t<T>, Dims>) {
    if (const auto* list = std::get_if<1>(&given)) require_rank(operation, list->size());
  }
  return take<T>(given);
}

/// Takes `f(2, 3)` as well as `f((2, 3))`.
Dims take_dims(const nanobind::args& given, std::string_view operation);

/// None is all of them.
template <>
struct Form<Axes> {
  using Type = std::optional<Form<Dims>::Type>;
  static Axes take(const Type& given) { return given ? Axes(Form<Dims>::take(*given)) : Axes(); }
};

template <>
struct Form<Number> {
  using Type = std::variant<bool, std::int64_t, double>;
  static Number take(const Type& given) {
    return std::visit([](auto value) { return Number(value); }, given);
  }
};

template <>
struct Form<TensorOrNumber> {
  using Type = std::variant<Tensor, bool, std::int64_t, double>;
  static TensorOrNumber take(const Type& given) {
    return std::visit([](const auto& value) { return TensorOrNumber(value); }, given);
  }
};

/// The strings that stand for an enum's values, in their order.
template <class Enum>
inline constexpr std::nullptr_t words = nullptr;
template <>
inline constexpr char words<Precision>[] = "'exact', 'tf32'";
template <>
inline constexpr char words<KernelPath>[] = "'sm90', 'mma', 'simt'";
template <>
inline constexpr char words<Approximate>[] = "'none', 'tanh'";
template <>
inline constexpr char words<RoundingMode>[] = "'none', 'trunc', 'floor'";
template <>
inline constexpr char words<Causal>[] = "'none', 'top_left', 'bottom_right'";
template <>
inline constexpr char words<Reduction>[] = "'mean', 'sum', 'none', 'batchmean'";
template <>
inline constexpr char words<PadMode>[] = "'constant', 'reflect', 'replicate', 'circular'";

template <class Enum>
struct Word {
  std::string text;
};

/// Throws ArgumentError if `word` is not among `choices`.
int position_of(const std::string& word, std::string_view choices);

template <class Enum>
requires std::is_array_v<decltype(words<Enum>)>
struct Form<Enum> {
  using Type = Word<Enum>;
  static Enum take(const Type& given) {
    return static_cast<Enum>(position_of(given.text, words<Enum>));
  }
};

using CausalArgument = std::optional<std::variant<bool, Word<Causal>>>;

/// Takes True only where the last axis but one, the length, is the same in both tensors.
Causal take_causal(const CausalArgument& causal, const Tensor& queries, const Tensor& keys);

}  // namespace tenslet::python

namespace nanobind::detail {

template <class Enum>
struct type_caster<tenslet::python::Word<Enum>> {
  NB_TYPE_CASTER(tenslet::python::Word<Enum>, const_name("typing.Literal[") +
                                                  const_name(tenslet::python::words<Enum>) +
                                                  const_name("]"))

  bool from_python(handle source, std::uint32_t, cleanup_list*) noexcept {
    Py_ssize_t size = 0;
    const char* text = PyUnicode_AsUTF8AndSize(source.ptr(), &size);
    if (text == nullptr) {
      PyErr_Clear();
      return false;
    }
    value.text.assign(text, size);
    return true;
  }
};

/// Other enums may be given as their integers, but zeros(2, 3) must not name the fourth dtype.
template <>
struct type_caster<tenslet::DType> {
  NB_TYPE_CASTER(tenslet::DType, const_name<tenslet::DType>())

  bool from_python(handle source, std::uint32_t, cleanup_list* cleanup) noexcept {
    std::int64_t number = 0;
    const bool is_dtype =
        NB_CALL(enum_from_python)(NB_CTX_C(cleanup), &typeid(Value), source.ptr(), &number, 0);
    value = static_cast<Value>(number);
    return is_dtype;
  }

  static handle from_cpp(Value dtype, rv_policy, cleanup_list* cleanup) noexcept {
    return NB_CALL(enum_from_cpp)(NB_CTX_C(cleanup), &typeid(Value), static_cast<int>(dtype));
  }
};

template <>
struct type_caster<tenslet::Dims> {
  NB_TYPE_CASTER(tenslet::Dims, const_name("tuple[int, ...]"))

  static handle from_cpp(const tenslet::Dims& dims, rv_policy, cleanup_list*) noexcept {
    PyObject* result = PyTuple_New(dims.size());
    for (int at = 0; result != nullptr && at < dims.size(); ++at) {
      PyTuple_SetItem(result, at, PyLong_FromLongLong(dims[at]));
    }
    return result;
  }
};

}  // namespace nanobind::detail
