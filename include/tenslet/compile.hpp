// compile(fn) traces a function once for each kind of call, fuses its kernels, plans their memory,
// and from then on replays them at the cost of one launch.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <tenslet/export.hpp>
#include <tenslet/tensor.hpp>

namespace tenslet {

/// The plans of one function, without its C++ types: what `compile` and language bindings are built
/// on. Copies share their plans, and any number of threads may call at once.
class TENSLET_API PlanCache {
 public:
  /// Beyond this many plans, the least recently used is dropped.
  static constexpr std::size_t capacity = 128;

  struct Results {
    std::vector<Tensor> tensors;
    /// Whatever the caller needs to rebuild its result from the tensors. It is kept with the plan.
    std::shared_ptr<const void> structure;
  };

  /// Runs the function on placeholders for the tensors of the call. It is called only to trace.
  using Body = std::function<Results(std::span<const Tensor>)>;

  PlanCache();
  PlanCache(const PlanCache&) = default;
  PlanCache& operator=(const PlanCache&) = default;

  /// `key` is any bytes that tell apart all else that `body` depends on. Tensors may be undefined.
  Results call(std::span<const Tensor> tensors, std::string_view key, const Body& body) const;

  /// The plan that `call` would run, as text.
  std::string dump(std::span<const Tensor> tensors, std::string_view key, const Body& body) const;

 private:
  struct State;

  std::shared_ptr<State> state_;
};

namespace detail {

/// A `Watched` without its type. Values are immutable, and are replaced whole.
class TENSLET_API WatchedValue {
 public:
  using Value = std::shared_ptr<const void>;
  using Equal = bool (*)(const void*, const void*);
  struct Cell;

  WatchedValue(Value value, Equal equal);
  WatchedValue(const WatchedValue&) = default;
  WatchedValue& operator=(const WatchedValue&) = default;

  Value get() const;
  void set(Value value) const;

 private:
  std::shared_ptr<Cell> cell_;
};

template <class T, template <class...> class Template>
inline constexpr bool is_instance = false;
template <template <class...> class Template, class... Parameters>
inline constexpr bool is_instance<Template<Parameters...>, Template> = true;

template <class T>
concept TupleLike = requires {
  std::tuple_size<T>::value;
};

/// Calls `on_tensor` for each tensor in `value`, and `on_bytes` with bytes that identify the rest.
template <class Value, class OnTensor, class OnBytes>
void walk(Value& value, const OnTensor& on_tensor, const OnBytes& on_bytes) {
  using T = std::remove_const_t<Value>;
  const auto descend = [&](auto&& part) { walk(part, on_tensor, on_bytes); };
  if constexpr (std::is_same_v<T, Tensor>) {
    on_tensor(value);
  } else if constexpr ((std::is_arithmetic_v<T> && sizeof(T) <= 8) || std::is_enum_v<T>) {
    on_bytes(std::string_view(reinterpret_cast<const char*>(&value), sizeof(T)));
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    descend(std::string_view(value).size());
    on_bytes(std::string_view(value));
  } else if constexpr (std::is_same_v<T, Device>) {
    descend(std::pair(value.kind(), value.index()));
  } else if constexpr (is_instance<T, std::optional>) {
    descend(value.has_value());
    if (value) descend(*value);
  } else if constexpr (std::is_same_v<T, std::vector<bool>>) {
    descend(std::string(value.begin(), value.end()));
  } else if constexpr (is_instance<T, std::vector> || std::is_same_v<T, Dims>) {
    descend(value.size());
    for (auto& element : value) descend(element);
  } else if constexpr (TupleLike<T>) {
    std::apply([&](auto&... parts) { (descend(parts), ...); }, value);
  } else {
    static_assert(std::is_same_v<T, std::nullopt_t>,
                  "a compiled function takes and returns tensors, numbers, enums, strings, shapes "
                  "and devices, and optionals, vectors and tuples of them");
  }
}

/// Its address tells apart calls whose arguments have equal bytes but other types.
template <class... Arguments>
inline char signature_tag = 0;

/// Replaces the tensors in `value`, in order.
template <class Value>
void scatter(std::span<const Tensor> tensors, Value& value) {
  auto next = tensors.begin();
  const auto replace = [&](Tensor& tensor) { tensor = *next++; };
  walk(value, replace, [](std::string_view) {});
}

/// Takes the tensors out of a result, and keeps what is left as its structure.
template <class Result>
PlanCache::Results dismantle(Result result) {
  PlanCache::Results results;
  const auto take = [&](Tensor& tensor) { results.tensors.push_back(std::exchange(tensor, {})); };
  walk(result, take, [](std::string_view) {});
  results.structure = std::make_shared<const Result>(std::move(result));
  return results;
}

}  // namespace detail

/// A value on the host that compiled functions follow, such as a layer's option. A function that
/// read it traces again once it differs, and one that set it sets it again in each replay. Copies
/// share the value, and any number of threads may use it.
template <std::equality_comparable T>
class Watched {
 public:
  explicit Watched(const T& value) : value_(std::make_shared<const T>(value), &equal) {}

  T get() const { return *static_cast<const T*>(value_.get().get()); }
  void set(const T& value) const { value_.set(std::make_shared<const T>(value)); }

 private:
  static bool equal(const void* a, const void* b) {
    return *static_cast<const T*>(a) == *static_cast<const T*>(b);
  }

  detail::WatchedValue value_;
};

/// What `compile` returns. Copies share the function and its plans.
template <class Function>
class Compiled {
 public:
  explicit Compiled(Function function)
      : function_(std::make_shared<Function>(std::move(function))) {}
  Compiled(const Compiled&) = default;
  Compiled& operator=(const Compiled&) = default;

  template <class... Arguments>
  auto operator()(const Arguments&... arguments) const {
    const PlanCache::Results results = with_plan(&PlanCache::call, arguments...);
    if constexpr (!std::is_void_v<ResultOf<Arguments...>>) {
      auto result = *static_cast<const ResultOf<Arguments...>*>(results.structure.get());
      detail::scatter(results.tensors, result);
      return result;
    }
  }

  /// The plan for these arguments as text: each kernel, and what it reads and writes. It traces and
  /// prepares kernels as a call would, but runs none.
  template <class... Arguments>
  std::string dump(const Arguments&... arguments) const {
    return with_plan(&PlanCache::dump, arguments...);
  }

 private:
  template <class... Arguments>
  using ResultOf =
      std::decay_t<std::invoke_result_t<Function&, const std::decay_t<const Arguments>&...>>;

  template <class Method, class... Arguments>
  auto with_plan(Method method, const Arguments&... arguments) const {
    const char* tag = &detail::signature_tag<std::decay_t<const Arguments>...>;
    std::string key(reinterpret_cast<const char*>(&tag), sizeof(tag));
    std::vector<Tensor> tensors;
    const auto given = std::tie(arguments...);
    const auto add_tensor = [&](const Tensor& tensor) { tensors.push_back(tensor); };
    detail::walk(given, add_tensor, [&](std::string_view bytes) { key += bytes; });

    const auto body = [this, &given](std::span<const Tensor> placeholders) -> PlanCache::Results {
      std::tuple<std::decay_t<const Arguments>...> traced = given;
      detail::scatter(placeholders, traced);
      if constexpr (std::is_void_v<ResultOf<Arguments...>>) {
        std::apply(*function_, std::as_const(traced));
        return {};
      } else {
        return detail::dismantle(std::apply(*function_, std::as_const(traced)));
      }
    };
    return (plans_.*method)(tensors, key, body);
  }

  std::shared_ptr<Function> function_;
  PlanCache plans_;
};

/// Gives a function that computes what `function` does, in fewer kernels and one launch. Arguments,
/// taken by value or const reference, and the result may be tensors, numbers, enums, strings,
/// shapes and devices, and optionals, vectors and tuples of them.
///
/// - `function` itself runs only to trace: when a call has new shapes, strides, dtypes, devices,
///   alignments, plain values or Settings, or when tensors that it writes overlap in a new way.
/// - Tensors that it closes over are held by storage. A replay sees updates made in place, and
///   `set_data` causes a new trace. So does replacing a module's member, or changing a layer's
///   options or any other `Watched` value. Assigning to a plain C++ variable cannot be seen.
/// - Arguments and closed-over tensors may be updated in place. Results stay valid, and are views
///   of arguments or of one another just where they would be eagerly.
/// - A temporary passed between fused operations stays in float32, unless a cast rounds it.
/// - During a trace, reading a tensor on the host, using a second device, or `set_data` on a tensor
///   from outside throws UnsupportedError. Afterwards, using a tensor made in the trace, other than
///   through the result, throws ArgumentError. If the trace throws, nothing has run.
/// - All its work goes to the caller's current stream. Called within a trace, it joins that trace.
template <class Function>
Compiled<std::decay_t<Function>> compile(Function&& function) {
  return Compiled<std::decay_t<Function>>(std::forward<Function>(function));
}

}  // namespace tenslet
